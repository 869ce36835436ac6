"""The entrypoint of the short-lived CPU pod that reads what the operator may not.

`check` looks for sure errors in a queued job's inputs. `result` reads how a job ended. `files` serves the
run folder to the command line.
"""

import sys

from finetune_api.protocol import Outcome, ProgressReport
from finetune_api.reasons import BAD_INPUT, JobError, Reason, one_line
from finetune_runtime.driver.retry_policy import recorded_report
from finetune_runtime.driver.script.source import fetch_code
from finetune_runtime.entrypoints.file_server import serve_until_idle
from finetune_runtime.entrypoints.pod_context import SCRATCH, PodContext
from finetune_runtime.entrypoints.progress_reporter import ProgressReporter
from finetune_runtime.run_folder.layout import BY_THE_CHECK
from finetune_runtime.storage.errors import require_writable
from finetune_runtime.utils.logs import capture_libraries


def check(pod: PodContext) -> ProgressReport:
    run, custom = pod.run, pod.spec.custom
    require_writable(run.folder.path)
    if custom and custom.source:
        fetch_code(custom, pod.locate, SCRATCH / "code")
    elif not custom and run.folder.dataset_manifest() is None:  # otherwise the run has its rows already
        from finetune_runtime.driver.setup import check_inputs, require_resumable
        from finetune_runtime.prepare.inputs import Inputs
        from finetune_runtime.prepare.plan import require_fit

        capture_libraries()
        inputs = Inputs(pod.spec.built_in(), pod.locate, SCRATCH)
        if run.resume_from:
            require_resumable(inputs, run.resume_from)
        else:
            staged = check_inputs(inputs, run.folder)
            require_fit(inputs, staged.manifest.dataset)
            staged.store(run.folder.encoded_by(BY_THE_CHECK))
    return ProgressReport()


def result(pod: PodContext) -> ProgressReport:
    folder = pod.run.folder
    report = recorded_report(folder, pod.spec.limits.retries)
    if report.outcome:
        return report
    # These two end a job without leaving a record.
    require_writable(folder.path)
    pod.require_own_folder()
    cause = report.attempts[-1].message if report.attempts else "Check spec.image."
    message = one_line(f"The Ray job ended without a result. {cause}")
    return report.replace(outcome=Outcome(reason=Reason.RAYJOB_FAILED, message=message))


def main() -> None:
    pod = PodContext.read()
    if sys.argv[1] == "files":
        serve_until_idle(pod.run.folder)
        return
    try:
        report = {"check": check, "result": result}[sys.argv[1]](pod)
    except JobError as error:
        if error.reason not in BAD_INPUT:
            raise
        report = ProgressReport(outcome=Outcome(reason=error.reason, message=error.message))
    if report.outcome:
        # Exit code 0 after a check means that it found nothing.
        delivered = ProgressReporter(pod).send(report, tries=10)
        sys.exit(0 if delivered and sys.argv[1] == "result" else 1)


if __name__ == "__main__":
    main()
