"""Which checkpoints there are, which to continue from, and which to drop."""

import logging
import re
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from finetune_api.base import ApiModel, Json
from finetune_runtime.run_folder.findings import Findings
from finetune_runtime.run_folder.manifest import (
    MANIFEST_FILE,
    Manifest,
    copy_committed,
    delete_committed,
    find_corruption,
)
from finetune_runtime.run_folder.records import read_record
from finetune_runtime.storage import StoragePath

log = logging.getLogger(__name__)

VERIFIED_AHEAD_BYTES = 2**30
"""A larger checkpoint is verified only by the workers as they load it, so that it is read once."""


class Validation(ApiModel):
    step: int
    metrics: dict[str, float]


class Best(Validation):
    checkpoint: str


class Checkpoint(Manifest):
    name: str
    step: int
    """The whole position in the data: row order and dropout are functions of the seed and the step."""
    time: datetime
    validations: list[Validation] = []
    best: Best | None = None
    findings: Findings | None = None
    """Of the best validation."""
    loss_scaler: Json = {}

    @property
    def is_large(self) -> bool:
        """Only one that lists its tensors counts, since no worker verifies a script's."""
        entries = self.files.values()
        return all(entry.tensors for entry in entries) and sum(e.size for e in entries) > VERIFIED_AHEAD_BYTES


def checkpoint_name(step: int, attempt: int) -> str:
    """Each attempt has its own names, since an evicted one may still be writing beside its successor."""
    return f"step-{step:08d}-attempt-{attempt:03d}"


@dataclass(frozen=True)
class Checkpoints:
    path: StoragePath
    fingerprint: str

    def latest(self, thoroughly: bool = False) -> Checkpoint | None:
        """The newest checkpoint that verifies."""
        verified = partial(self.verified, thoroughly=thoroughly)
        checkpoint = next(filter(None, map(verified, self._newest_first())), None)
        best = checkpoint and checkpoint.best
        if checkpoint and best and best.checkpoint != checkpoint.name and not verified(best.checkpoint):
            log.warning("The best model so far is lost; the best of the validations to come is exported.")
            return checkpoint.replace(best=None)
        return checkpoint

    def verified(self, name: str, thoroughly: bool = False) -> Checkpoint | None:
        checkpoint = self.read(name)
        if checkpoint is None:
            damage: str | None = "it was not written to its end"
        elif checkpoint.fingerprint != self.fingerprint:
            damage = "it belongs to another run"
        elif checkpoint.is_large and not thoroughly:
            damage = None
        else:
            damage = find_corruption(self.path / name, checkpoint)
        if damage:
            log.warning("Passing over checkpoint %s: %s.", name, damage)
            return None
        return checkpoint

    def read(self, name: str) -> Checkpoint | None:
        return read_record(self.path / name / MANIFEST_FILE, Checkpoint)

    def prune(self, newest: Checkpoint, keep: int, resumed: Checkpoint | None) -> None:
        """Keeps the best one and `keep` steps up to `newest`, judged by name and never by file time.

        `resumed` is what this attempt continued from. Earlier attempts' newer ones are damaged.
        """
        names, own = self._newest_first(), newest.name.removeprefix(f"step-{newest.step:08d}")
        kept_steps: set[int] = set()
        for name in names[names.index(newest.name) :]:
            is_usable = name.endswith(own) or (resumed and name <= resumed.name)
            checkpoint = self.read(name) if is_usable else None
            if checkpoint and checkpoint.step not in kept_steps and len(kept_steps) < keep:
                kept_steps.add(checkpoint.step)
            elif not (newest.best and newest.best.checkpoint == name):
                delete_committed(self.path / name)

    def copy_from(self, source: "Checkpoints") -> bool:
        """Copies in the other's latest checkpoint and its best. False if it has none."""
        if not (latest := source.latest(thoroughly=True)):
            return False
        best = latest.best and source.read(latest.best.checkpoint)
        for copied in [best, latest] if best and best.name != latest.name else [latest]:
            copy_committed(source.path / copied.name, self.path / copied.name, copied)
        return True

    def clear(self) -> None:
        for name in self._newest_first():
            delete_committed(self.path / name)

    def _newest_first(self) -> list[str]:
        matches = (re.fullmatch(r"step-(\d+)-attempt-(\d+)", entry.name) for entry in self.path.iterdir())
        found = [(int(match[1]), int(match[2]), match[0]) for match in matches if match]
        return [name for _, _, name in sorted(found, reverse=True)]
