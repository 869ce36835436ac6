"""Running text, and the lines of any text file."""

from collections.abc import Iterator
from itertools import count

from finetune_runtime.data.file import MAX_ROW_LENGTH, ORIGIN, DataFile, Preview, Row
from finetune_runtime.data.schema import Schema
from finetune_runtime.utils import heartbeat

PASSAGE_LENGTH = 100_000


def read(file: DataFile, schema: Schema) -> Iterator[Row]:
    """The file as it stands, blank lines too, in passages that end where a line does."""
    (name,) = schema.columns
    lines: list[str] = []
    length, start = 0, 1
    for number, line in enumerate(lines_of(file), 1):
        lines.append(line)
        length += len(line)
        if length >= PASSAGE_LENGTH:
            yield {name: "".join(lines), ORIGIN: file.origin(start)}
            lines, length, start = [], 0, number + 1
    if lines:
        yield {name: "".join(lines), ORIGIN: file.origin(start)}


def preview(file: DataFile) -> Preview:
    """It has no columns."""
    next(lines_of(file), None)
    return {}


def lines_of(file: DataFile, newline: str | None = None) -> Iterator[str]:
    doing = f"reading {file.name}"
    with file.text(newline) as text:
        for number in count(1):
            if not (line := text.readline(MAX_ROW_LENGTH + 1)):
                return
            if len(line) > MAX_ROW_LENGTH:
                raise file.error(f"line {number} is over {MAX_ROW_LENGTH:,} characters, the limit. Split it.")
            heartbeat.beat(doing)
            yield line
