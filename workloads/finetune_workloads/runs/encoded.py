"""The rows as the model sees them, kept with the run. Their manifest says whose the run folder is."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from finetune_api.base import Json, Model
from finetune_api.spec import Spec
from finetune_workloads.runs.sealed import Manifest, seal


class RowCounts(Model):
    train: int
    validation: int


class Dataset(Model):
    rows: RowCounts
    truncated: RowCounts
    max_length: int
    labels: dict[str, int]
    """Training rows by class, in the order of the model's outputs."""
    revision: str | None = None
    """The commit that a Hub model is pinned to."""


class Encoded(Manifest):
    recipe: Json
    sources: dict[str, str]
    """A checksum of what each field of the spec pointed at."""
    dataset: Dataset


@dataclass(frozen=True)
class Prepared:
    manifest: Encoded
    train: pa.Table
    validation: pa.Table

    def write(self, folder: Path) -> None:
        seal(folder, self._files(), self.manifest)

    def _files(self) -> Iterator[tuple[str, memoryview]]:
        for split, table in (("train", self.train), ("validation", self.validation)):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_file(sink, table.schema) as writer:
                # In one piece: taking rows from several would join them first, at every step.
                writer.write_table(table.combine_chunks())
            yield f"{split}.arrow", memoryview(sink.getvalue())


def open_rows(folder: Path, split: str) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(folder / f"{split}.arrow"))).read_all()


def fingerprint_of(spec: Spec, sources: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps([spec.recipe(), sources], sort_keys=True).encode()).hexdigest()
