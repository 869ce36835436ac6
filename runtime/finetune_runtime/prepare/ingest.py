"""Reads a source once, to disk, noting what can only be judged over all of its rows."""

import hashlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from finetune_api.reasons import Reason
from finetune_api.spec import Data
from finetune_runtime.data.columns import ORIGIN, Row, bad_data
from finetune_runtime.data.labels import LabelCounter
from finetune_runtime.data.shards import write_shards
from finetune_runtime.data.sources import Source
from finetune_runtime.data.tables import SkipStats
from finetune_runtime.storage.errors import reading
from finetune_runtime.tasks import Task

# A tokenizer needs a hundred times its input in memory, and Ray's object store holds only a few shards.
BATCH_BYTES = 2**19
BATCH_ROWS = 4096
SHARD_BYTES = 4 * 2**20

_IMAGE_BATCH_BYTES = 2**22
_NOT_INPUT = (ORIGIN, "label")


@dataclass
class RawSplit:
    source: str
    shards: list[Path] = field(default_factory=list)
    labels: LabelCounter = field(default_factory=LabelCounter)
    skips: SkipStats = field(default_factory=SkipStats)
    digests: "array[int]" = field(default_factory=lambda: array("Q"))
    """Of each row's input."""


def ingest(task: type[Task], source: Source, data: Data, folder: Path) -> RawSplit:
    result = RawSplit(source.path.uri)
    with reading(source.field, Reason.BAD_DATA):
        batches = _batches(task.read(source, data, result.skips), result)
        result.shards = write_shards(folder, source.split, batches, SHARD_BYTES)
    if not result.shards:
        raise bad_data(result.source, "there are no rows.")
    return result


def _batches(rows: Iterator[Row], notes: RawSplit) -> Iterator[pa.RecordBatch]:
    """Where a batch ends depends on the values alone, so that any format of them gives the same blocks."""
    batch: list[Row] = []
    size = 0
    for row in rows:
        try:
            content = b"\0".join(_as_bytes(row[name]) for name in sorted(row) if name not in _NOT_INPUT)
            if "label" in row:
                row["label"] = notes.labels.add(_as_bytes(row["label"]).decode(), row[ORIGIN])
        except UnicodeEncodeError as error:
            near = error.object[max(0, error.start - 30) : error.end + 30]
            raise bad_data(row[ORIGIN], f"half of a surrogate pair in {near!a}. Remove it.") from None
        notes.digests.frombytes(hashlib.blake2b(content, digest_size=8).digest())
        batch.append(row)
        size += len(content)
        if size >= (_IMAGE_BATCH_BYTES if "image" in row else BATCH_BYTES) or len(batch) == BATCH_ROWS:
            yield _as_batch(batch)
            batch, size = [], 0
    if batch:
        yield _as_batch(batch)


def _as_bytes(value: str | bytes | None) -> bytes:
    return value.encode() if isinstance(value, str) else value or b""


def _as_batch(rows: list[Row]) -> pa.RecordBatch:
    schema = pa.schema((name, pa.binary() if name == "image" else pa.string()) for name in sorted(rows[0]))
    return pa.RecordBatch.from_pylist(rows, schema)
