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
    WHERE,
    Layout,
    Row,
    TableFile,
    bad_data,
)
from finetune_runtime.data.readers import TABLE_READERS, Reader
from finetune_runtime.data.readers.text import read_passages
from finetune_runtime.data.sources import Source, SourceFile

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


@dataclass
class Omissions:
    """What was passed over, so that it can be reported."""

    empty_rows: int = 0
    files: list[str] = field(default_factory=list)


def read_tables(source: Source, data: Data, layouts: Sequence[Layout], omissions: Omissions) -> Iterator[Row]:
    """Rows in which every field is filled."""
    for file in readable_files(source, TABLE_READERS, omissions):
        yield from read_table(file, data, layouts)


def read_texts(source: Source, data: Data, layout: Layout, omissions: Omissions) -> Iterator[Row]:
    """Documents from tables, and passages from text files. An empty one is counted, not refused."""
    readers = TABLE_READERS | {".txt": read_passages}
    for file in readable_files(source, readers, omissions):
        for row in _read(file, readers, data, [layout]):
            if _is_filled(row["text"]):
                yield row
            else:
                omissions.empty_rows += 1


def read_table(file: SourceFile, data: Data, layouts: Sequence[Layout]) -> Iterator[Row]:
    columns = {field: column for layout in layouts for field, column in layout.items()}
    for row in _read(file, TABLE_READERS, data, layouts):
        for name, value in row.items():
            if name not in OPTIONAL_FIELDS and not _is_filled(value):
                raise bad_data(row[WHERE], f"column {columns[name]!r} is empty. Fill it, or remove the row.")
        yield row


def readable_files(source: Source, readers: dict[str, Reader], omissions: Omissions) -> list[SourceFile]:
    files = [file for file in source.files if _suffix(file) in readers]
    if not files:
        endings = f"{', '.join(readers)}, perhaps followed by .gz, .bz2 or .zst"
        raise bad_data(source.place.address, f"a data file's name should end in one of {endings}.")
    omissions.files += [file.shown for file in source.files if _suffix(file) not in readers]
    return files


def _read(
    file: SourceFile, readers: dict[str, Reader], data: Data, layouts: Sequence[Layout]
) -> Iterator[Row]:
    compression = _compression(file)
    with file.place.on_disk() as path:
        table = TableFile(file.shown, partial(_open, path, compression), data, layouts)
        try:
            for row in readers[_suffix(file)](table):
                if sum(len(value) for value in row.values() if isinstance(value, str)) > MAX_ROW_LENGTH:
                    raise bad_data(row[WHERE], f"is over {MAX_ROW_LENGTH:,} characters, the limit. Split it.")
                yield row
        except OSError as error:
            if error.errno:  # the disk's fault, not the file's
                raise
            raise table.refusal(f"is damaged, or not what its name says: {error}.") from error


def _open(path: Path, compression: str | None) -> BinaryIO:
    return cast(BinaryIO, pa.input_stream(path, compression=compression) if compression else path.open("rb"))


def _compression(file: SourceFile) -> str | None:
    return _COMPRESSIONS.get(PurePosixPath(file.place.name.lower()).suffix)


def _suffix(file: SourceFile) -> str:
    name = PurePosixPath(file.place.name.lower())
    return (name.with_suffix("") if _compression(file) else name).suffix


def _is_filled(value: str | bytes | None) -> bool:
    return bool(value) and not (isinstance(value, str) and value.isspace())
