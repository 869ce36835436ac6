"""Runs one attempt at any kind of job, and records how it ended."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from finetune_api.protocol import Outcome, Report
from finetune_api.reasons import WITHOUT_RETRY, Reason
from finetune_runtime.driver.recorder import Journal
from finetune_runtime.driver.retry_policy import failure, success
from finetune_runtime.engine.events import Ended
from finetune_runtime.reporting.html.page import save_report
from finetune_runtime.run_folder.layout import Result, RunFolder
from finetune_runtime.storage.errors import storage_errors
from finetune_runtime.utils.logs import logging_to
from finetune_runtime.utils.stop_signal import Notice

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder
    notice: Notice
    resume_from: RunFolder | None = None
    retries: int | None = None
    """How many faults to survive. None where a person decides whether to try again."""
    submitted: datetime | None = None
    cache_key: str | None = None


class Work(Protocol):
    """A training, a sweep or a script."""

    def do(self, run: Run, journal: Journal) -> Result | Ended: ...

    def release(self, linger_seconds: float) -> None:
        """Lets its processes go, and with them their pods."""


def run_attempt(run: Run, work: Work, watcher: Callable[[Report], None], linger_seconds: float = 0) -> Report:
    """The report has an outcome unless another attempt may follow."""
    with storage_errors(), logging_to(run.folder.log) as flush_log:
        journal = Journal(run.folder.attempts, watcher, run.submitted)
        log.debug("Attempt %d begins on %s.", journal.attempt.number, journal.attempt.host)
        try:
            end = work.do(run, journal)
            outcome: Outcome | None
            if isinstance(end, Result):
                result, outcome = end, success(end, run.folder)
                end = Ended(reason=Reason.COMPLETED, message=outcome.message)
            else:
                result, outcome = None, failure(end.reason, end.message, journal.report.retries, run.retries)
            if end.reason not in WITHOUT_RETRY:  # the next job or attempt is waiting for these GPUs
                save_report(run.folder, journal.records_after(end.reason, end.message), result)
            if result:
                run.folder.finish(result)
            log.debug("Attempt %d ends. %s: %s", journal.attempt.number, end.reason, end.message)
            flush_log()  # a successor starts as soon as the end is recorded
            journal.end(end.reason, end.message, outcome)
        finally:
            work.release(linger_seconds)
        return journal.report
