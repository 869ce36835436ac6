"""What a sweep knows of each trial. That says what is left to do after a restart."""

from dataclasses import dataclass

from finetune_api.result import Record, Trial
from finetune_runtime.run_folder.checkpoints import Validation
from finetune_runtime.run_folder.records import read_record, write_revision
from finetune_runtime.storage import StoragePath
from finetune_runtime.utils import heartbeat


class TrialRecord(Record):
    trial: Trial
    revision: int = 0
    faults: int = 0
    judged: list[Validation] = []
    """The validations that ASHA has seen."""
    stop_step: int | None = None
    """Where ASHA said to stop. The trial has ended only once it has saved there."""


@dataclass(frozen=True)
class Trials:
    path: StoragePath

    def folder(self, number: int) -> StoragePath:
        return self.path / f"{number:03d}"

    def records(self) -> list[TrialRecord]:
        latest = []
        for folder in self.path.iterdir():
            if not folder.name.isdecimal():
                continue
            heartbeat.beat(f"reading {folder}")
            written = filter(None, (read_record(folder / f"trial-{slot}.json", TrialRecord) for slot in "ab"))
            latest += sorted(written, key=lambda record: record.revision)[-1:]
        return latest

    def write(self, record: TrialRecord) -> None:
        write_revision(self.folder(record.trial.number), "trial", record, record.revision)
