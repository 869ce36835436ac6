"""Reads a split once, to disk, noting what can only be judged over all of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from finetune_api.reasons import Reason
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.file import ORIGIN, Row, bad_data
from finetune_runtime.data.labels import IF_UNLABELLED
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
    shown: str
    """Its name in messages."""
    shards: list[Path]
    skips: SkipStats = field(default_factory=SkipStats)


def ingest(sources: list[Source], schema: Schema, target: Target | None, folder: Path) -> RawSplit:
    """The sources are those of one split."""
    split, skips = sources[0].split, SkipStats()
    rows = (row for source in sources for row in _rows(source, schema, skips))
    shards = write_shards(folder, split, _batches(rows, split, schema, target), SHARD_BYTES)
    return RawSplit(sources[0].path.uri if len(sources) == 1 else f"spec.data.{split}", shards, skips)


def _rows(source: Source, schema: Schema, skips: SkipStats) -> Iterator[Row]:
    row, unlabelled = None, skips.unlabelled_rows
    with reading(source.field, Reason.BAD_DATA):
        for row in read_rows(source, schema, skips):
            yield row
    if row is None:
        problem = f"no row has a label. {IF_UNLABELLED}" if skips.unlabelled_rows > unlabelled else None
        raise bad_data(source.path.uri, problem or "there are no rows.")


def _batches(
    rows: Iterator[Row], split: str, schema: Schema, target: Target | None
) -> Iterator[pa.RecordBatch]:
    """Where a batch ends depends on the values alone, so that any format of them gives the same blocks."""
    names = sorted({column.name for column in schema.columns.values()})
    inputs = [name for name in names if not (target and name == target.name)]
    types = pa.schema((n, pa.binary() if n == schema.media_column else pa.string()) for n in (*names, ORIGIN))
    batch: list[Row] = []
    size = 0
    for row in rows:
        try:
            content = b"\0".join(_as_bytes(row[name]) for name in inputs)
            if target:
                row[target.name] = target.parse(row[target.name], split, row[ORIGIN])
                row[target.name].encode()
        except UnicodeEncodeError as error:
            near = error.object[max(0, error.start - 30) : error.end + 30]
            raise bad_data(row[ORIGIN], f"half of a surrogate pair in {near!a}. Remove it.") from None
        batch.append(row)
        size += len(content)
        if size >= (_MEDIA_BATCH_BYTES if schema.media_column else BATCH_BYTES) or len(batch) == BATCH_ROWS:
            yield pa.RecordBatch.from_pylist(batch, types)
            batch, size = [], 0
    if batch:
        yield pa.RecordBatch.from_pylist(batch, types)


def _as_bytes(value: str | bytes | None) -> bytes:
    return value.encode() if isinstance(value, str) else value or b""
