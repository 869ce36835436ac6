"""Keeps the current attempt's record, in the run folder and with whoever is watching."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from finetune_api.base import now
from finetune_api.protocol import Outcome, ProgressReport
from finetune_api.reasons import Reason, one_line
from finetune_api.status import Attempt, Execution, Progress, SavedCheckpoint, Trials
from finetune_runtime.run_folder.attempts import AttemptRecord, Attempts, progress_report_of
from finetune_runtime.utils.threads import in_background

log = logging.getLogger(__name__)

WRITE_SECONDS = 5
_PATIENCE_SECONDS = 2
"""The caller passes on stop signals and detects stalls, so it waits no longer for a failing bucket."""


class AttemptRecorder:
    def __init__(
        self, attempts: Attempts, watcher: Callable[[ProgressReport], None], submitted: datetime | None = None
    ) -> None:
        self._attempts, self._watcher = attempts, watcher
        self._earlier = attempts.records()
        self._record = AttemptRecord(
            attempt=attempts.next_attempt(), heard_at=time.time(), submitted=submitted
        )
        self._lock = threading.RLock()
        attempts.write(self._record, revision=0)
        self._writes, self._writing = 1, threading.Lock()
        self._outcome: Outcome | None = None
        watcher(self.report)

    @property
    def attempt(self) -> Attempt:
        return self._record.attempt

    @property
    def report(self) -> ProgressReport:
        return progress_report_of(self._earlier, self._record).replace(outcome=self._outcome)

    @property
    def began(self) -> datetime:
        """When the run's first attempt did."""
        return [*self._earlier, self._record][0].attempt.start_time

    def advance(self, stage: Reason, progress: Progress | None, trials: Trials | None = None) -> None:
        with self._lock:
            attempt, changes = self.attempt, dict[str, Any]()
            if attempt.end_time:
                return
            attempt = attempt.replace(reason=attempt.reason if attempt.reason == Reason.STOPPING else stage)
            if progress and attempt.first_step is None:
                attempt, changes = attempt.replace(first_step=progress.step), {"training_since": time.time()}
            if progress:
                attempt = attempt.replace(last_step=progress.step)
            self._update(urgent=bool(changes), attempt=attempt, progress=progress, trials=trials, **changes)

    def optimizing(self) -> None:
        """A successor that finds this spends no retry."""
        with self._lock:
            if self.attempt.reason == Reason.PREPARING:
                self._update(urgent=True, attempt=self.attempt.replace(reason=Reason.OPTIMIZING))

    def chosen(self, execution: Execution) -> None:
        self._update(urgent=False, execution=execution)

    def saved(self, checkpoint: SavedCheckpoint) -> None:
        self._update(urgent=False, checkpoint=checkpoint)

    def stopping(self) -> None:
        """A successor that finds this waits for the save."""
        with self._lock:
            if self.attempt.reason != Reason.STOPPING and not self.attempt.end_time:
                log.info("Told to stop.")
                self._update(urgent=True, attempt=self.attempt.replace(reason=Reason.STOPPING))

    def records_after(self, reason: Reason, message: str) -> list[AttemptRecord]:
        """All attempts' records, as they will be once this one has ended so."""
        attempt = self.attempt.replace(reason=reason, message=one_line(message), end_time=now())
        return [*self._earlier, self._record.replace(attempt=attempt, heard_at=time.time())]

    def end(self, reason: Reason, message: str, outcome: Outcome | None) -> None:
        with self._lock:
            self._outcome, self._record = outcome, self.records_after(reason, message)[-1]
            self._write()
            self._watcher(self.report)

    def _update(self, urgent: bool, **changes: Any) -> None:
        with self._lock:
            self._record = self._record.replace(**changes)
            if urgent or (
                time.time() - self._record.heard_at >= WRITE_SECONDS and not self._writing.locked()
            ):
                self._record = self._record.replace(heard_at=time.time())
                in_background(self._write).join(_PATIENCE_SECONDS)
            self._watcher(self.report)

    def _write(self) -> None:
        with self._writing:
            try:
                self._attempts.write(self._record, self._writes)
                self._writes += 1
            except OSError as error:  # storage that fails for a while must not end training
                log.debug("The attempt's record was not written: %s", error)
