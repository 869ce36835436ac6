"""The rows as the model sees them, kept with the run. Their manifest says whose the run folder is."""

from dataclasses import dataclass
from pathlib import Path

from finetune_api.base import ApiModel, Json
from finetune_api.result import RowCounts
from finetune_runtime.run_folder.manifest import Manifest, commit, write_files
from finetune_runtime.storage import StoragePath
from finetune_runtime.storage.copies import files_below

PROCESSOR_FOLDER = "processor"
"""The tokenizer or image processor, as the rows were encoded with it."""


class Lengths(ApiModel):
    """Of the training rows, in tokens, before any is cut."""

    median: int
    p95: int
    longest: int
    total: int


class DatasetStats(ApiModel):
    rows: RowCounts
    truncated: RowCounts
    skipped: RowCounts
    """Rows with nothing to learn from. They are not among `rows`."""
    overlap: int | None = None
    """Validation rows whose input is in a training row too."""
    ignored_files: int
    first_ignored_file: str | None = None
    max_length: int | None = None
    tokens: Lengths | None = None
    labels: dict[str, int] | None = None
    """Training rows by class, in the order of the model's outputs."""
    statistics: dict[str, float] | None = None
    """Of the column that the model learns to predict."""
    revision: str | None = None
    """The commit that a Hub model is pinned to."""

    def cautions(self) -> list[str]:
        """Everything that was cut, left out or doubtful."""
        cut, limit = sum(self.truncated.values()), f"{self.max_length} tokens (spec.training.maxLength)"
        found = [
            (f"Rows cut to {limit}", cut, f", or {cut / sum(self.rows.values()):.1%}"),
            (f"Rows skipped for having nothing to learn within {limit}", sum(self.skipped.values()), ""),
            ("Validation rows that are training rows too", self.overlap, ". They flatter the metrics"),
            ("Files of other kinds, not read", self.ignored_files, f", such as {self.first_ignored_file}"),
        ]
        return [f"{what}: {count:,}{more}." for what, count, more in found if count]


class DatasetManifest(Manifest):
    recipe: Json
    sources: dict[str, str]
    """A checksum of what each field of the spec pointed at."""
    dataset: DatasetStats


@dataclass(frozen=True)
class StagedDataset:
    """Encoded rows that are in a scratch folder so far."""

    manifest: DatasetManifest
    folder: Path

    def store(self, target: StoragePath) -> DatasetManifest:
        manifest = self.manifest.replace(files=write_files(target, files_below(self.folder).items()))
        commit(target, manifest)
        return manifest
