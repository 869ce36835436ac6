"""The files and folders that a spec points at, as this machine sees them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from finetune_api.spec import BuiltInSpec
from finetune_runtime.data import media
from finetune_runtime.data.rows import SkipStats, is_data, read_rows
from finetune_runtime.data.schema import Schema
from finetune_runtime.data.sources import Source
from finetune_runtime.models.files import ModelFiles, find_model
from finetune_runtime.storage import StoragePath


@dataclass(frozen=True)
class Inputs:
    spec: BuiltInSpec
    locate: Callable[[str], StoragePath]
    scratch: Path
    """For copies and unfinished work. Whoever made it removes it."""
    needs_weights: bool = True
    """A plan does without."""

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.spec.task_info, self.spec.data)

    @cached_property
    def sources(self) -> list[Source]:
        return [
            Source(split, f"spec.{field}", self.locate(at), partial(is_data, self.schema), self.scratch)
            for split, locations in self.spec.data.splits.items()
            for field, at in locations.items()
        ]

    @cached_property
    def model(self) -> ModelFiles:
        model = self.spec.model
        return self._find(
            "spec.model.name", model.name, needs_weights=self.needs_weights and not model.from_scratch
        )

    @cached_property
    def tokenizer(self) -> ModelFiles | None:
        name = self.spec.model.tokenizer
        return self._find("spec.model.tokenizer", name, needs_weights=False) if name else None

    @cached_property
    def checksums(self) -> dict[str, str]:
        """What each field points at now, to tell a run's own data from other data of the same name."""
        return self._checksums(lambda source: source.checksum)

    @cached_property
    def checksums_of_all_files(self) -> dict[str, str]:
        """What the first release's run folders hold. They differ if a folder has other files than data."""
        return self._checksums(lambda source: source.checksum_of_all_files)

    def _checksums(self, of: Callable[[Source], str]) -> dict[str, str]:
        found = {source.field: self._with_media(source, of(source)) for source in self.sources}
        found |= {
            files.field: files.checksum for files in (self.model, self.tokenizer) if files and files.checksum
        }
        return {field.removeprefix("spec."): checksum for field, checksum in found.items()}

    def _find(self, field: str, name: str, needs_weights: bool) -> ModelFiles:
        return find_model(field, name, self.locate(name), self.scratch, needs_weights)

    def _with_media(self, source: Source, checksum: str) -> str:
        column = self.schema.media_column
        if not column or media.files_in(source, self.schema):
            return checksum
        digest = hashlib.sha256(checksum.encode())
        for row in read_rows(source, self.schema, SkipStats()):  # a table may only name its files
            digest.update(row[column])
        return digest.hexdigest()
