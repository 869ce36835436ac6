"""The rows as the model sees them, kept with the run. Their manifest says whose the run folder is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from finetune_api.base import ApiModel, Json
from finetune_api.result import RowCounts
from finetune_runtime.run_folder.manifest import Manifest, commit, write_files
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.storage.copies import files_below

PROCESSOR_FOLDER = "processor"
"""The tokenizer or image processor, as the rows were encoded with it."""
_CLASSES_NAMED = 5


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
    added_tokens: list[int] = []
    """See `Task.added_tokens`."""
    unlabelled: int = 0
    """How many of the skipped rows the data itself marks as having no label."""
    unread_columns: list[str] = []
    unvalidated_classes: list[str] = []
    few_validation_rows: bool = False
    notes: list[str] = []
    """How the model was adapted to the data."""
    doubts: list[str] = []
    """Cautions that the counts above do not give."""

    def cautions(self) -> list[str]:
        """Everything that was cut, left out or doubtful."""
        within = f" within {self.max_length} tokens (spec.training.maxLength)" if self.max_length else ""
        found = [
            (
                f"Rows skipped for having nothing to learn{within}",
                sum(self.skipped.values()) - self.unlabelled,
                "",
            ),
            ("Rows skipped for having no label", self.unlabelled, ""),
            ("Files of other kinds, not read", self.ignored_files, f", such as {self.first_ignored_file}"),
        ]
        return [*self.score_cautions(), *_counted(found), *self.doubts]

    def score_cautions(self) -> list[str]:
        """Those that a reader of the metrics needs. They name no file, so that a model card may have them."""
        cut, limit = sum(self.truncated.values()), f"{self.max_length} tokens (spec.training.maxLength)"
        few, classes = self.rows["validation"] * self.few_validation_rows, self.unvalidated_classes
        named = ", ".join(f"{name!r:.40}" for name in classes[:_CLASSES_NAMED])
        return _counted(
            [
                (f"Rows cut to {limit}", cut, f", or {cut / sum(self.rows.values()):.1%}"),
                ("Validation rows that are training rows too", self.overlap, ". They flatter the metrics"),
                ("Validation rows", few, ". That is too few for the metrics to be trusted"),
                (
                    "Classes with no validation row",
                    len(classes),
                    f", such as {named}. The metrics leave them out",
                ),
            ]
        )


def _counted(found: Sequence[tuple[str, int | None, str]]) -> list[str]:
    return [f"{what}: {count:,}{more}." for what, count, more in found if count]


@dataclass(frozen=True)
class Example:
    """A row as the model sees it."""

    text: str
    learnt: list[str]
    marked: str
    """The text, with what is learnt between ⟦ and ⟧."""

    @classmethod
    def labelled(cls, text: str, labels: list[str]) -> "Example":
        return cls(text, labels, " ".join([text, *(f"⟦{label}⟧" for label in labels)]))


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

    def has_splits_of(self, other: DatasetManifest) -> bool:
        indices = (f"{split}-00000.arrow" for split in other.dataset.rows)
        return all(storage_path(self.folder / name).sha256() == other.files[name].sha256 for name in indices)

    def store(self, target: StoragePath) -> DatasetManifest:
        manifest = self.manifest.replace(files=write_files(target, files_below(self.folder).items()))
        commit(target, manifest)
        return manifest
