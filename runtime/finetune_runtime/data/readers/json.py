"""JSON objects, one to a line or all in one array."""

import json
from collections.abc import Iterator
from typing import Any, Self

from finetune_runtime.data.columns import NESTED_FIELDS, ORIGIN, Row, TableFile
from finetune_runtime.data.readers.text import lines_of

MAX_ARRAY_LENGTH = 250_000_000
"""In characters. Unlike lines, an array is read whole."""


class _AsWritten(float):
    """A number that remembers whether it was 1.5 or 1.50."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


_decode = json.JSONDecoder(parse_float=_AsWritten, parse_constant=lambda _: None).decode


def read_json(file: TableFile) -> Iterator[Row]:
    with file.text() as text:
        is_array = text.read(4096).lstrip().startswith("[")
    keys: tuple[str, ...] | None = None
    for number, record in _array(file) if is_array else _lines(file):
        if not isinstance(record, dict):
            raise file.error("should be a JSON object with a key for each column.", number)
        if keys != tuple(record):
            keys = tuple(record)
            positions = file.find_columns(keys, number)
        row = {field: _as_text(file, field, record[keys[at]], number) for field, at in positions.items()}
        yield row | {ORIGIN: file.where(number)}


def _lines(file: TableFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines_of(file), 1):
        if line.strip():
            try:
                yield number, _decode(line)
            except (ValueError, RecursionError):
                problem = "each line should be one whole JSON object, or the file one array of them."
                raise file.error(problem, number) from None


def _array(file: TableFile) -> Iterator[tuple[int, Any]]:
    with file.text() as text:
        content = text.read(MAX_ARRAY_LENGTH + 1)
    if len(content) > MAX_ARRAY_LENGTH:
        problem = f"is over {MAX_ARRAY_LENGTH:,} characters, the limit for an array. Save it as JSON Lines."
        raise file.error(problem)
    try:
        return enumerate(_decode(content), 1)
    except (ValueError, RecursionError) as error:
        raise file.error(f"not one valid JSON array: {error}.") from None


def _as_text(file: TableFile, field: str, value: Any, number: int) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | dict) and field not in NESTED_FIELDS:
        raise file.error(f"spec.data.columns.{field} should hold one text or number.", number)
    return value.text if isinstance(value, _AsWritten) else json.dumps(value, ensure_ascii=False)
