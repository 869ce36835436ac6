"""The files and folders that a spec points at, as this machine sees them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from finetune_api.spec import BuiltInSpec
from finetune_runtime.data.images import holds_images, read_images
from finetune_runtime.data.sources import Source
from finetune_runtime.data.tables import SkipStats
from finetune_runtime.models.files import ModelFiles, find_model
from finetune_runtime.storage import StoragePath


@dataclass(frozen=True)
class Inputs:
    spec: BuiltInSpec
    locate: Callable[[str], StoragePath]
    scratch: Path
    """For copies and unfinished work. Whoever made it removes it."""

    @cached_property
    def sources(self) -> list[Source]:
        """The training data, then the validation data if there is any."""
        locations = {"train": self.spec.data.train, "validation": self.spec.data.validation}
        return [Source(split, self.locate(at), self.scratch) for split, at in locations.items() if at]

    @cached_property
    def model(self) -> ModelFiles:
        model = self.spec.model
        return self._find("spec.model.name", model.name, needs_weights=not model.from_scratch)

    @cached_property
    def tokenizer(self) -> ModelFiles | None:
        name = self.spec.model.tokenizer
        return self._find("spec.model.tokenizer", name, needs_weights=False) if name else None

    @cached_property
    def checksums(self) -> dict[str, str]:
        """What each field points at now, to tell a run's own data from other data of the same name."""
        found = {source.field: self._checksum(source) for source in self.sources}
        found |= {
            files.field: files.checksum for files in (self.model, self.tokenizer) if files and files.checksum
        }
        return {field.removeprefix("spec."): checksum for field, checksum in found.items()}

    def _find(self, field: str, name: str, needs_weights: bool) -> ModelFiles:
        return find_model(field, name, self.locate(name), self.scratch, needs_weights)

    def _checksum(self, source: Source) -> str:
        if self.spec.task != "image-classification" or holds_images(source):
            return source.checksum
        digest = hashlib.sha256(source.checksum.encode())
        for row in read_images(source, self.spec.data, SkipStats()):  # a table may only name its images
            digest.update(row["image"])
        return digest.hexdigest()
