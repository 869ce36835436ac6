"""One module for each file format.

Its `read` yields a job's rows as it goes, with every value as the text that was written. Its `preview` gives
`finetune init` the first values of every column.
"""

import importlib
from collections.abc import Iterator
from typing import Any

from finetune_runtime.data.file import MAX_ROW_LENGTH, ORIGIN, DataFile, Preview, Row, bad_data, suffix_of
from finetune_runtime.data.schema import Schema

TABLE_FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".parquet": "parquet",
    ".xlsx": "excel",
}
FORMATS = TABLE_FORMATS | {".txt": "text"}


def read(file: DataFile, schema: Schema) -> Iterator[Row]:
    with file.decompressing():
        for row in _reader(file).read(file, schema):
            if sum(len(value) for value in row.values() if isinstance(value, str)) > MAX_ROW_LENGTH:
                raise bad_data(row[ORIGIN], f"is over {MAX_ROW_LENGTH:,} characters, the limit. Split it.")
            yield row


def preview(file: DataFile) -> Preview:
    if suffix_of(file.name) not in FORMATS:
        raise file.error(unknown_format(FORMATS))
    with file.decompressing():
        columns: Preview = _reader(file).preview(file)
    return columns


def unknown_format(formats: dict[str, str]) -> str:
    endings = f"{', '.join(formats)}, perhaps followed by .gz, .bz2 or .zst"
    return f"a data file's name should end in one of {endings}."


def _reader(file: DataFile) -> Any:
    """On demand, since the command line alone has no library for Parquet or Excel."""
    return importlib.import_module(f"{__name__}.{FORMATS[suffix_of(file.name)]}")
