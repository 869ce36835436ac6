"""The entrypoint of the short-lived CPU pod that reads what the operator may not.

`check` looks for sure errors in a queued job's inputs. `result` reads how a job ended.
"""

import sys

from finetune_api.pod import Assignment, Outcome, Report
from finetune_api.reasons import BAD_INPUT, JobError, Reason
from finetune_workloads.driver.outcomes import recorded_report
from finetune_workloads.driver.planning import check_inputs, require_resumable
from finetune_workloads.logs import capture_libraries
from finetune_workloads.pod.assignment import inputs_of, read_assignment, resumed_folder, run_folder
from finetune_workloads.pod.reporter import Reporter
from finetune_workloads.storage.errors import require_writable


def check(assignment: Assignment) -> Report:
    capture_libraries()
    inputs, folder = inputs_of(assignment), run_folder(assignment)
    require_writable(folder.place)
    if folder.owner() is None:  # otherwise the run has its rows, whatever became of their source
        if source := resumed_folder(assignment):
            require_resumable(inputs, source)
        else:
            check_inputs(inputs, folder)
    return Report()


def result(assignment: Assignment) -> Report:
    folder = run_folder(assignment)
    report = recorded_report(folder, assignment.spec.limits.retries)
    if report.outcome:
        return report
    # These two end a job without leaving a record.
    require_writable(folder.place)
    folder.require_same(assignment.spec)
    message = "The Ray job ended, but the run folder holds no result. Continue with spec.resumeFrom."
    return report.replace(outcome=Outcome(reason=Reason.RAYJOB_FAILED, message=message))


def main() -> None:
    assignment = read_assignment()
    try:
        report = {"check": check, "result": result}[sys.argv[1]](assignment)
    except JobError as error:
        if error.reason not in BAD_INPUT:
            raise
        report = Report(outcome=Outcome(reason=error.reason, message=error.message))
    if report.outcome:
        # Exit code 0 after a check means that it found nothing.
        delivered = Reporter(assignment).deliver(report, tries=10)
        sys.exit(0 if delivered and sys.argv[1] == "result" else 1)


if __name__ == "__main__":
    main()
