"""A head pod's turn at its job: whether another attempt is due, and the report of how it went."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from finetune_api.protocol import POD_LOG, Report
from finetune_api.reasons import RETRYABLE, JobError, Reason
from finetune_runtime.driver.attempt import Work, run_attempt
from finetune_runtime.driver.retry_policy import failure, recorded_report
from finetune_runtime.entrypoints.pod_context import Assigned
from finetune_runtime.entrypoints.progress_reporter import Reporter
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage.errors import require_writable, storage_errors
from finetune_runtime.utils.logs import LINE_FORMAT
from finetune_runtime.utils.stop_signal import Notice

log = logging.getLogger(__name__)

_REACH_AGAIN_SECONDS = 30


def take_turn(assigned: Assigned, make_work: Callable[[], Work]) -> int:
    """Returns the RayJob's exit code: 1 to have KubeRay start another attempt, and 0 when the job is over,
    whether it succeeded or not. That way a final failure frees its GPUs even while the operator is down."""
    _log_to_pod()
    reporter = Reporter(assigned)
    try:
        report = _attempt(assigned, make_work, reporter)
    except JobError as error:
        log.error("%s", error.message)
        report = Report(outcome=failure(error.reason, error.message, retries=0, limit=None))
    reporter.deliver(report, tries=3 if report.outcome and not assigned.run.notice.given() else 1)
    return 0 if report.outcome else 1


def _attempt(assigned: Assigned, make_work: Callable[[], Work], reporter: Reporter) -> Report:
    spec, run = assigned.spec, assigned.run
    with storage_errors():
        _reach(run.folder, spec.limits.retries, run.notice)
        if run.notice.given():
            return Report()
        assigned.require_own_folder()
        await_predecessor(run.folder, spec.checkpoint.grace_seconds, run.notice)
        report = recorded_report(run.folder, spec.limits.retries)
    if report.outcome or run.notice.given():
        return report
    return run_attempt(run, make_work(), reporter.offer)


def _reach(folder: RunFolder, retries: int, notice: Notice) -> None:
    """Retries are counted in the run folder, so those that never get to it are spent here."""
    for left in reversed(range(retries + 1)):
        try:
            return require_writable(folder.place)
        except JobError as error:
            if error.reason not in RETRYABLE:
                raise
            if not left:
                message = (
                    f"output: {folder.place} cannot be reached. Check the endpoint and the network. {error}"
                )
                raise JobError(Reason.OUTPUT_NOT_WRITABLE, message) from error
            log.warning("%s", error.message)
        deadline = time.monotonic() + _REACH_AGAIN_SECONDS
        while time.monotonic() < deadline:
            if notice.given():
                return None
            time.sleep(0.2)
    return None


def await_predecessor(folder: RunFolder, grace_seconds: int, notice: Notice) -> None:
    """Kueue may admit the job again while the evicted pods are still saving."""
    while (records := folder.attempts.records()) and not notice.given():
        last = records[-1]
        if last.attempt.reason != Reason.STOPPING or time.time() > last.heard_at + grace_seconds:
            return
        time.sleep(0.5)


def _log_to_pod() -> None:
    with suppress(OSError):
        handler = logging.FileHandler(POD_LOG)
        handler.setFormatter(LINE_FORMAT)
        logging.getLogger().addHandler(handler)
