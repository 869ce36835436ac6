"""Reads a split once, to disk, noting what can only be judged over all of its rows."""

import hashlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from finetune_api.reasons import Reason
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.file import ORIGIN, Row, bad_data
from finetune_runtime.data.rows import SkipStats, read_rows
from finetune_runtime.data.schema import Schema
from finetune_runtime.data.shards import write_shards
from finetune_runtime.data.sources import Source
from finetune_runtime.storage.errors import reading

# A tokenizer needs a hundred times its input in memory, and Ray's object store holds only a few shards.
BATCH_BYTES = 2**19
BATCH_ROWS = 4096
SHARD_BYTES = 4 * 2**20

_MEDIA_BATCH_BYTES = 2**22


@dataclass
class RawSplit:
    source: Source
    shards: list[Path] = field(default_factory=list)
    skips: SkipStats = field(default_factory=SkipStats)
    digests: "array[int]" = field(default_factory=lambda: array("Q"))
    """Of each row's input."""


def ingest(source: Source, schema: Schema, target: Target | None, folder: Path) -> RawSplit:
    raw = RawSplit(source)
    with reading(source.field, Reason.BAD_DATA):
        raw.shards = write_shards(folder, source.split, _batches(raw, schema, target), SHARD_BYTES)
    if not raw.shards:
        raise bad_data(source.path.uri, "there are no rows.")
    return raw


def _batches(raw: RawSplit, schema: Schema, target: Target | None) -> Iterator[pa.RecordBatch]:
    """Where a batch ends depends on the values alone, so that any format of them gives the same blocks."""
    names = sorted({column.name for column in schema.columns.values()})
    inputs = [name for name in names if not (target and name == target.name)]
    types = pa.schema((n, pa.binary() if n == schema.media_column else pa.string()) for n in (*names, ORIGIN))
    batch: list[Row] = []
    size = 0
    for row in read_rows(raw.source, schema, raw.skips):
        try:
            content = b"\0".join(_as_bytes(row[name]) for name in inputs)
            if target:
                row[target.name] = target.parse(row[target.name], raw.source.split, row[ORIGIN])
                row[target.name].encode()
        except UnicodeEncodeError as error:
            near = error.object[max(0, error.start - 30) : error.end + 30]
            raise bad_data(row[ORIGIN], f"half of a surrogate pair in {near!a}. Remove it.") from None
        raw.digests.frombytes(hashlib.blake2b(content, digest_size=8).digest())
        batch.append(row)
        size += len(content)
        if size >= (_MEDIA_BATCH_BYTES if schema.media_column else BATCH_BYTES) or len(batch) == BATCH_ROWS:
            yield pa.RecordBatch.from_pylist(batch, types)
            batch, size = [], 0
    if batch:
        yield pa.RecordBatch.from_pylist(batch, types)


def _as_bytes(value: str | bytes | None) -> bytes:
    return value.encode() if isinstance(value, str) else value or b""
