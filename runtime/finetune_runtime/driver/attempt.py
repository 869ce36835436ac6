"""Runs one attempt at any kind of job, and records how it ended."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Protocol

from finetune_api.protocol import Outcome, ProgressReport
from finetune_api.reasons import WITHOUT_RETRY, Reason
from finetune_api.result import Result
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.retry_policy import classify_error, final_outcome, success_outcome
from finetune_runtime.driver.supervision import call_supervised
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
    stall_seconds: int
    resume_from: RunFolder | None = None
    retries: int | None = None
    """How many faults to survive. None where a person decides whether to try again."""
    submitted: datetime | None = None
    cache_key: str | None = None


class Runner(Protocol):
    """A single training, a sweep or a script."""

    def prepare(self, run: RunContext, recorder: AttemptRecorder) -> None:
        """Work with nothing to save. An eviction does not wait for it."""

    def run(self) -> Result | AttemptEnded: ...

    def close(self, linger_seconds: float) -> None:
        """Lets its processes go, and with them their pods."""


def run_attempt(
    run: RunContext, runner: Runner, watcher: Callable[[ProgressReport], None], linger_seconds: float = 0
) -> ProgressReport:
    """The report has an outcome unless another attempt may follow.

    Any use of storage may hang, logging too, so this thread only waits for others.
    """
    logs, seconds = ExitStack(), run.stall_seconds

    def begin() -> tuple[AttemptRecorder, Callable[[], None]]:
        flush_log = logs.enter_context(logging_to(run.folder.log))
        recorder = AttemptRecorder(run.folder.attempts, watcher, run.submitted)
        log.debug("Attempt %d begins on %s.", recorder.attempt.number, recorder.attempt.host)
        return recorder, flush_log

    def finish(end: Result | AttemptEnded | Exception) -> None:
        with logs:
            try:
                _record(classify_error(end) if isinstance(end, Exception) else end, run, recorder, flush_log)
            finally:
                runner.close(linger_seconds)

    with storage_errors():
        recorder, flush_log = call_supervised(begin, seconds)
        end: Result | AttemptEnded | Exception
        try:
            call_supervised(partial(runner.prepare, run, recorder), seconds, run.stop_signal)
            end = call_supervised(runner.run, seconds)
        except Exception as error:
            end = error
        call_supervised(partial(finish, end), seconds)
    return recorder.report


def _record(
    end: Result | AttemptEnded, run: RunContext, recorder: AttemptRecorder, flush_log: Callable[[], None]
) -> None:
    outcome: Outcome | None
    if isinstance(end, Result):
        result, outcome = end, success_outcome(end, run.folder)
        end = AttemptEnded(reason=Reason.COMPLETED, message=outcome.message)
    else:
        result, outcome = None, final_outcome(end.reason, end.message, recorder.report.retries, run.retries)
    if end.reason not in WITHOUT_RETRY:  # the next job or attempt is waiting for these GPUs
        save_report(run.folder, recorder.records_after(end.reason, end.message), result)
    if result:
        run.folder.finish(result)
    log.debug("Attempt %d ends. %s: %s", recorder.attempt.number, end.reason, end.message)
    flush_log()  # a successor starts as soon as the end is recorded
    recorder.end(end.reason, end.message, outcome)
