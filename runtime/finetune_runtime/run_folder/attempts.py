"""The record of a run's attempts. It, not KubeRay, decides whether another is made."""

import socket
from dataclasses import dataclass
from datetime import UTC, datetime

from finetune_api.base import now
from finetune_api.protocol import ProgressReport
from finetune_api.reasons import OUTAGES, RETRYABLE, Reason
from finetune_api.result import Record
from finetune_api.status import ATTEMPTS_SHOWN, Attempt, Execution, Progress, SavedCheckpoint, Trials
from finetune_runtime.run_folder.records import read_record, write_revision
from finetune_runtime.storage import StoragePath


class AttemptRecord(Record):
    attempt: Attempt
    heard_at: float
    """When the record was written, in seconds since 1970."""
    submitted: datetime | None = None
    """When the job was created, on a cluster."""
    training_since: float | None = None
    progress: Progress | None = None
    execution: Execution | None = None
    trials: Trials | None = None
    checkpoint: SavedCheckpoint | None = None

    def closed(self) -> Attempt:
        """The attempt as its successors see it. One that never recorded its end was killed."""
        attempt = self.attempt
        if attempt.end_time:
            return attempt
        attempt = attempt.replace(end_time=datetime.fromtimestamp(int(self.heard_at), UTC))
        if attempt.reason == Reason.STOPPING:
            return attempt.replace(reason=Reason.STOPPED, message="Evicted before the save was whole.")
        if attempt.reason == Reason.OPTIMIZING:
            return attempt.replace(reason=Reason.PATH_FAILED, message="Killed while a faster path was tried.")
        return attempt.replace(reason=Reason.HEAD_LOST, message="The driver was killed without notice.")


@dataclass(frozen=True)
class Attempts:
    path: StoragePath

    def records(self) -> list[AttemptRecord]:
        """Oldest first."""
        written = filter(None, (read_record(entry, AttemptRecord) for entry in self.path.iterdir()))
        last = {record.attempt.number: record for record in sorted(written, key=lambda r: r.heard_at)}
        return [last[number] for number in sorted(last)]

    def last_number(self) -> int:
        numbers = (entry.name.partition("-")[0] for entry in self.path.iterdir())
        return max((int(number) for number in numbers if number.isdecimal()), default=0)

    def next_attempt(self) -> Attempt:
        number = self.last_number() + 1
        return Attempt(number=number, host=socket.gethostname(), start_time=now(), reason=Reason.PREPARING)

    def write(self, record: AttemptRecord, revision: int) -> None:
        write_revision(self.path, f"{record.attempt.number:03d}", record, revision)


def progress_report_of(earlier: list[AttemptRecord], current: AttemptRecord) -> ProgressReport:
    records = [*earlier, current]
    attempts = [*(record.closed() for record in earlier), current.attempt]
    return ProgressReport(
        attempts=attempts[-ATTEMPTS_SHOWN:],
        stops=sum(attempt.reason == Reason.STOPPED for attempt in attempts),
        retries=sum(attempt.reason in RETRYABLE - OUTAGES for attempt in attempts[:-1]),
        steps_repeated=sum(steps_lost(attempts)),
        progress=next((record.progress for record in reversed(records) if record.progress), None),
        execution=next((record.execution for record in reversed(records) if record.execution), None),
        trials=next((record.trials for record in reversed(records) if record.trials), None),
        checkpoint=next((record.checkpoint for record in reversed(records) if record.checkpoint), None),
    )


def steps_lost(attempts: list[Attempt]) -> list[int]:
    """For each attempt, the steps that a later one had to take again."""
    lost, resumed_at = [], None
    for attempt in reversed(attempts):
        reached = attempt.last_step or attempt.first_step or 0
        lost.append(0 if resumed_at is None else max(0, reached - resumed_at))
        resumed_at = resumed_at if attempt.first_step is None else attempt.first_step
    return lost[::-1]
