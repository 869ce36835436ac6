"""Runs one attempt at any kind of job, and records how it ended."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from finetune_api.protocol import Outcome, ProgressReport
from finetune_api.reasons import WITHOUT_RETRY, Reason
from finetune_api.result import Result
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.retry_policy import final_outcome, success_outcome
from finetune_runtime.engine.events import AttemptEnded
from finetune_runtime.reporting.html.page import save_report
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage.errors import storage_errors
from finetune_runtime.utils.logs import logging_to
from finetune_runtime.utils.stop_signal import StopSignal

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunContext:
    name: str
    folder: RunFolder
    stop_signal: StopSignal
    resume_from: RunFolder | None = None
    retries: int | None = None
    """How many faults to survive. None where a person decides whether to try again."""
    submitted: datetime | None = None
    cache_key: str | None = None


class Runner(Protocol):
    """A training, a sweep or a script."""

    def run(self, run: RunContext, recorder: AttemptRecorder) -> Result | AttemptEnded: ...

    def close(self, linger_seconds: float) -> None:
        """Lets its processes go, and with them their pods."""


def run_attempt(
    run: RunContext, runner: Runner, watcher: Callable[[ProgressReport], None], linger_seconds: float = 0
) -> ProgressReport:
    """The report has an outcome unless another attempt may follow."""
    with storage_errors(), logging_to(run.folder.log) as flush_log:
        recorder = AttemptRecorder(run.folder.attempts, watcher, run.submitted)
        log.debug("Attempt %d begins on %s.", recorder.attempt.number, recorder.attempt.host)
        try:
            end = runner.run(run, recorder)
            outcome: Outcome | None
            if isinstance(end, Result):
                result, outcome = end, success_outcome(end, run.folder)
                end = AttemptEnded(reason=Reason.COMPLETED, message=outcome.message)
            else:
                result, outcome = (
                    None,
                    final_outcome(end.reason, end.message, recorder.report.retries, run.retries),
                )
            if end.reason not in WITHOUT_RETRY:  # the next job or attempt is waiting for these GPUs
                save_report(run.folder, recorder.records_after(end.reason, end.message), result)
            if result:
                run.folder.finish(result)
            log.debug("Attempt %d ends. %s: %s", recorder.attempt.number, end.reason, end.message)
            flush_log()  # a successor starts as soon as the end is recorded
            recorder.end(end.reason, end.message, outcome)
        finally:
            runner.close(linger_seconds)
        return recorder.report
