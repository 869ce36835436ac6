"""Reads the wanted columns of a source's files, one row at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

import pyarrow as pa

from finetune_api.spec import Data
from finetune_runtime.data.columns import (
    MAX_ROW_LENGTH,
    OPTIONAL_FIELDS,
    ORIGIN,
    ColumnMapping,
    Row,
    TableFile,
    bad_data,
)
from finetune_runtime.data.readers import TABLE_READERS, Reader
from finetune_runtime.data.readers.text import read_passages
from finetune_runtime.data.sources import Source, SourceFile

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


@dataclass
class SkipStats:
    """What was passed over, so that it can be reported."""

    empty_rows: int = 0
    files: list[str] = field(default_factory=list)


def read_tables(
    source: Source, data: Data, mappings: Sequence[ColumnMapping], skips: SkipStats
) -> Iterator[Row]:
    """Rows in which every field is filled."""
    for file in readable_files(source, TABLE_READERS, skips):
        yield from read_table(file, data, mappings)


def read_texts(source: Source, data: Data, mapping: ColumnMapping, skips: SkipStats) -> Iterator[Row]:
    """Documents from tables, and passages from text files. An empty one is counted, not refused."""
    readers = TABLE_READERS | {".txt": read_passages}
    for file in readable_files(source, readers, skips):
        for row in _read(file, readers, data, [mapping]):
            if _is_filled(row["text"]):
                yield row
            else:
                skips.empty_rows += 1


def read_table(file: SourceFile, data: Data, mappings: Sequence[ColumnMapping]) -> Iterator[Row]:
    columns = {field: column for mapping in mappings for field, column in mapping.items()}
    for row in _read(file, TABLE_READERS, data, mappings):
        for name, value in row.items():
            if name not in OPTIONAL_FIELDS and not _is_filled(value):
                raise bad_data(row[ORIGIN], f"column {columns[name]!r} is empty. Fill it, or remove the row.")
        yield row


def readable_files(source: Source, readers: dict[str, Reader], skips: SkipStats) -> list[SourceFile]:
    files = [file for file in source.files if _suffix(file) in readers]
    if not files:
        endings = f"{', '.join(readers)}, perhaps followed by .gz, .bz2 or .zst"
        raise bad_data(source.path.uri, f"a data file's name should end in one of {endings}.")
    skips.files += [file.shown for file in source.files if _suffix(file) not in readers]
    return files


def _read(
    file: SourceFile, readers: dict[str, Reader], data: Data, mappings: Sequence[ColumnMapping]
) -> Iterator[Row]:
    compression = _compression(file)
    with file.path.as_local_file() as path:
        table = TableFile(file.shown, partial(_open, path, compression), data, mappings)
        try:
            for row in readers[_suffix(file)](table):
                if sum(len(value) for value in row.values() if isinstance(value, str)) > MAX_ROW_LENGTH:
                    raise bad_data(
                        row[ORIGIN], f"is over {MAX_ROW_LENGTH:,} characters, the limit. Split it."
                    )
                yield row
        except OSError as error:
            if error.errno:  # the disk's fault, not the file's
                raise
            raise table.error(f"is damaged, or not what its name says: {error}.") from error


def _open(path: Path, compression: str | None) -> BinaryIO:
    return cast(BinaryIO, pa.input_stream(path, compression=compression) if compression else path.open("rb"))


def _compression(file: SourceFile) -> str | None:
    return _COMPRESSIONS.get(PurePosixPath(file.path.name.lower()).suffix)


def _suffix(file: SourceFile) -> str:
    name = PurePosixPath(file.path.name.lower())
    return (name.with_suffix("") if _compression(file) else name).suffix


def _is_filled(value: str | bytes | None) -> bool:
    return bool(value) and not (isinstance(value, str) and value.isspace())
