"""Keeps the current attempt's record, in the run folder and with whoever is watching."""

import logging
import time
from collections.abc import Callable
from typing import Any

from finetune_api.base import now
from finetune_api.pod import Outcome, Report
from finetune_api.reasons import Reason, one_line
from finetune_api.status import Attempt, Progress, SavedCheckpoint
from finetune_workloads.runs.attempts import AttemptRecord, Attempts, report_of

log = logging.getLogger(__name__)

WRITE_SECONDS = 5


class Journal:
    def __init__(self, attempts: Attempts, watcher: Callable[[Report], None]) -> None:
        self._attempts, self._watcher = attempts, watcher
        self._earlier = attempts.records()
        self._record = AttemptRecord(attempt=attempts.next_attempt(), heard_at=time.time())
        attempts.write(self._record, turn=0)
        self._writes = 1
        self._outcome: Outcome | None = None
        watcher(self.report)

    @property
    def attempt(self) -> Attempt:
        return self._record.attempt

    @property
    def report(self) -> Report:
        return report_of(self._earlier, self._record).replace(outcome=self._outcome)

    def advance(self, stage: Reason, progress: Progress) -> None:
        attempt = self.attempt
        first = attempt.first_step is None
        self._update(
            urgent=first,
            progress=progress,
            attempt=attempt.replace(
                reason=attempt.reason if attempt.reason == Reason.STOPPING else stage,
                first_step=progress.step if first else attempt.first_step,
                last_step=progress.step,
            ),
        )

    def saved(self, checkpoint: SavedCheckpoint) -> None:
        self._update(urgent=False, checkpoint=checkpoint)

    def stopping(self) -> None:
        """A successor that finds this waits for the save."""
        self._update(urgent=True, attempt=self.attempt.replace(reason=Reason.STOPPING))

    def end(self, reason: Reason, message: str, outcome: Outcome | None) -> None:
        self._outcome = outcome
        attempt = self.attempt.replace(reason=reason, message=one_line(message), end_time=now())
        self._update(urgent=True, attempt=attempt)

    def _update(self, urgent: bool, **changes: Any) -> None:
        self._record = self._record.replace(**changes)
        if urgent or time.time() - self._record.heard_at >= WRITE_SECONDS:
            self._record = self._record.replace(heard_at=time.time())
            try:
                self._attempts.write(self._record, self._writes)
                self._writes += 1
            except OSError as error:  # storage that fails for a while must not end training
                log.debug("The attempt's record was not written: %s", error)
        self._watcher(self.report)
