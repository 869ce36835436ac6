"""A head pod's turn at its job: whether another attempt is due, and the report of how it went."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from finetune_api.protocol import POD_LOG, ProgressReport
from finetune_api.reasons import RETRYABLE, JobError, Reason
from finetune_runtime.driver.attempt import Runner, run_attempt
from finetune_runtime.driver.retry_policy import final_outcome, recorded_report
from finetune_runtime.entrypoints.pod_context import PodContext
from finetune_runtime.entrypoints.progress_reporter import ProgressReporter
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage.errors import require_writable, storage_errors
from finetune_runtime.utils.logs import LINE_FORMAT
from finetune_runtime.utils.stop_signal import StopSignal

log = logging.getLogger(__name__)

_REACH_AGAIN_SECONDS = 30


def run_in_pod(pod: PodContext, make_runner: Callable[[], Runner]) -> int:
    """Returns the RayJob's exit code: 1 to have KubeRay start another attempt, and 0 when the job is over,
    whether it succeeded or not. That way a final failure frees its GPUs even while the operator is down."""
    _log_to_pod()
    reporter = ProgressReporter(pod)
    try:
        report = _attempt(pod, make_runner, reporter)
    except JobError as error:
        log.error("%s", error.message)
        report = ProgressReport(outcome=final_outcome(error.reason, error.message, retries=0, limit=None))
    reporter.send(report, tries=3 if report.outcome and not pod.run.stop_signal.is_set() else 1)
    return 0 if report.outcome else 1


def _attempt(
    pod: PodContext, make_runner: Callable[[], Runner], reporter: ProgressReporter
) -> ProgressReport:
    spec, run = pod.spec, pod.run
    with storage_errors():
        _wait_for_storage(run.folder, spec.limits.retries, run.stop_signal)
        if run.stop_signal.is_set():
            return ProgressReport()
        pod.require_own_folder()
        wait_for_previous_attempt(run.folder, spec.checkpoint.grace_seconds, run.stop_signal)
        report = recorded_report(run.folder, spec.limits.retries)
    if report.outcome or run.stop_signal.is_set():
        return report
    return run_attempt(run, make_runner(), reporter.update)


def _wait_for_storage(folder: RunFolder, retries: int, stop_signal: StopSignal) -> None:
    """Retries are counted in the run folder, so those that never get to it are spent here."""
    for left in reversed(range(retries + 1)):
        try:
            return require_writable(folder.path)
        except JobError as error:
            if error.reason not in RETRYABLE:
                raise
            if not left:
                message = (
                    f"output: {folder.path} cannot be reached. Check the endpoint and the network. {error}"
                )
                raise JobError(Reason.OUTPUT_NOT_WRITABLE, message) from error
            log.warning("%s", error.message)
        deadline = time.monotonic() + _REACH_AGAIN_SECONDS
        while time.monotonic() < deadline:
            if stop_signal.is_set():
                return None
            time.sleep(0.2)
    return None


def wait_for_previous_attempt(folder: RunFolder, grace_seconds: int, stop_signal: StopSignal) -> None:
    """Kueue may admit the job again while the evicted pods are still saving."""
    while (records := folder.attempts.records()) and not stop_signal.is_set():
        last = records[-1]
        if last.attempt.reason != Reason.STOPPING or time.time() > last.heard_at + grace_seconds:
            return
        time.sleep(0.5)


def _log_to_pod() -> None:
    with suppress(OSError):
        handler = logging.FileHandler(POD_LOG)
        handler.setFormatter(LINE_FORMAT)
        logging.getLogger().addHandler(handler)
