"""JSON objects, one to a line or all in one array."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

from finetune_runtime.data.file import ORIGIN, PREVIEW_ROWS, TOO_DEEP, DataFile, Preview, Row, is_too_deep
from finetune_runtime.data.readers.text import lines_of
from finetune_runtime.data.schema import Schema

MAX_ARRAY_LENGTH = 250_000_000
"""In characters. Unlike lines, an array is read whole."""
_MOST_COLUMNS = 2000


class _AsWritten(float):
    """A number that remembers whether it was 1.5 or 1.50."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


_decode = json.JSONDecoder(parse_float=_AsWritten, parse_constant=lambda _: None).decode


def read(file: DataFile, schema: Schema) -> Iterator[Row]:
    keys: tuple[str, ...] | None = None
    for number, record in _records(file):
        if keys != tuple(record):
            keys = tuple(record)
            file.note_unread(keys, positions := file.find_columns(schema, keys, number))
        row = {key: record[keys[at]] for key, at in positions.items()}
        for key, value in row.items():
            if isinstance(value, list | dict) and not schema.features[key].takes_nested(value):
                raise file.not_nested(schema, key, number)
        yield {key: _as_text(value) for key, value in row.items()} | {ORIGIN: file.origin(number)}


def preview(file: DataFile) -> Preview:
    if not (records := [record for _, record in islice(_records(file), PREVIEW_ROWS)]):
        raise file.error("there are no rows.")
    keys = islice(dict.fromkeys(key for record in records for key in record), _MOST_COLUMNS)
    return {key: [_as_text(record.get(key)) or "" for record in records] for key in keys}


def _records(file: DataFile) -> Iterator[tuple[int, dict[str, Any]]]:
    with file.text() as text:
        is_array = text.read(4096).lstrip().startswith("[")
    for number, record in _array(file) if is_array else _lines(file):
        if not isinstance(record, dict):
            raise file.error("should be a JSON object with a key for each column.", number)
        if is_too_deep(record):
            raise file.error(TOO_DEEP, number)
        yield number, record


def _lines(file: DataFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines_of(file), 1):
        if line.strip():
            try:
                yield number, _decode(line)
            except (ValueError, RecursionError):
                problem = "each line should be one whole JSON object, or the file one array of them."
                raise file.error(problem, number) from None


def _array(file: DataFile) -> Iterator[tuple[int, Any]]:
    with file.text() as text:
        content = text.read(MAX_ARRAY_LENGTH + 1)
    if len(content) > MAX_ARRAY_LENGTH:
        problem = f"is over {MAX_ARRAY_LENGTH:,} characters, the limit for an array. Save it as JSON Lines."
        raise file.error(problem)
    try:
        return enumerate(_decode(content), 1)
    except (ValueError, RecursionError) as error:
        raise file.error(f"not one valid JSON array: {error}.") from None


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return value.text if isinstance(value, _AsWritten) else json.dumps(value, ensure_ascii=False)
