"""What every head pod does: finds out whether another attempt is due, makes it, and reports how it went."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice

from finetune_api.protocol import POD_LOG, Outcome, ProgressReport
from finetune_api.reasons import OUTAGES, RETRYABLE, JobError, Reason
from finetune_api.retry import backoff, retry
from finetune_runtime.driver.attempt import Runner, run_attempt
from finetune_runtime.driver.retry_policy import final_outcome, recorded_report
from finetune_runtime.driver.supervision import call_supervised
from finetune_runtime.entrypoints.pod_context import PodContext
from finetune_runtime.entrypoints.progress_reporter import ProgressReporter
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage.errors import require_writable, storage_errors
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.logs import LINE_FORMAT
from finetune_runtime.utils.threads import in_background

log = logging.getLogger(__name__)

STORAGE_PAUSES = (30, 60)
_LAST_WORDS_SECONDS = 10


def run_in_pod(pod: PodContext, make_runner: Callable[[], Runner]) -> int:
    """Returns the RayJob's exit code: 1 to have KubeRay start another attempt, and 0 when the job is over
    or must wait out an outage. That way a failure frees its GPUs even while the operator is down."""
    _log_to_pod()
    reporter = ProgressReporter(pod)
    try:
        report = _attempt(pod, make_runner, reporter)
    except JobError as error:
        # In a thread, as all that follows, since the log may be what hangs.
        in_background(log.error, "%s", error.message).join(_LAST_WORDS_SECONDS)
        outcome = final_outcome(error.reason, error.message, retries=0, limit=None)
        report = ProgressReport(outcome=outcome or _outage(error.reason, error.message))
    tries = 3 if report.outcome and not pod.run.stop_signal.is_set() else 1
    in_background(reporter.send, report, tries).join(_LAST_WORDS_SECONDS)
    return 0 if report.outcome else 1


def _attempt(
    pod: PodContext, make_runner: Callable[[], Runner], reporter: ProgressReporter
) -> ProgressReport:
    run = pod.run
    try:
        report = call_supervised(partial(_report_so_far, pod), run.stall_seconds, run.stop_signal)
    except JobError as error:
        if error.reason == Reason.STALLED:  # no retry could be counted, so there would be no end to them
            raise _unreachable(run.folder, error) from error
        raise
    if report.outcome or run.stop_signal.is_set():
        return report
    report = run_attempt(run, make_runner(), reporter.update)
    last = report.attempts[-1]
    return report.replace(outcome=report.outcome or _outage(last.reason, last.message))


def _outage(reason: str, message: str) -> Outcome | None:
    return Outcome(reason=reason, message=message) if reason in OUTAGES else None


def _report_so_far(pod: PodContext) -> ProgressReport:
    spec, folder = pod.spec, pod.run.folder
    with storage_errors():
        _wait_for_storage(folder, spec.limits.retries)
        pod.require_own_folder()
        wait_for_previous_attempt(folder, spec.checkpoint.grace_seconds)
        return recorded_report(folder, spec.limits.retries)


def _wait_for_storage(folder: RunFolder, retries: int) -> None:
    """Retries are counted in the run folder, so those that never get to it are spent here."""

    def is_transient(error: Exception) -> bool:
        log.warning("%s", error)
        return isinstance(error, JobError) and error.reason in RETRYABLE

    def sleep(seconds: float) -> None:
        heartbeat.beat("waiting for the storage", seconds)
        time.sleep(seconds)

    try:
        retry(
            partial(require_writable, folder.path),
            islice(backoff(*STORAGE_PAUSES), retries),
            is_transient,
            sleep,
        )
    except JobError as error:
        raise _unreachable(folder, error) if error.reason == Reason.STORAGE_ERROR else error from None


def _unreachable(folder: RunFolder, cause: JobError) -> JobError:
    message = f"output: {folder.path} cannot be reached. Check the endpoint and the network. {cause}"
    return JobError(Reason.OUTPUT_NOT_WRITABLE, message)


def wait_for_previous_attempt(folder: RunFolder, grace_seconds: int) -> None:
    """Kueue may admit the job again while the evicted pods are still saving."""
    while records := folder.attempts.records():
        last = records[-1]
        if last.attempt.reason != Reason.STOPPING or time.time() > last.heard_at + grace_seconds:
            return
        heartbeat.beat("using the run folder")
        time.sleep(0.5)


def _log_to_pod() -> None:
    with suppress(OSError):
        handler = logging.FileHandler(POD_LOG)
        handler.setFormatter(LINE_FORMAT)
        logging.getLogger().addHandler(handler)
