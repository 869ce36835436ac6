"""Running text, and the lines of any text file."""

from collections.abc import Iterator
from itertools import count

from finetune_runtime.data.columns import MAX_ROW_LENGTH, ORIGIN, Row, TableFile

PASSAGE_LENGTH = 100_000


def read_passages(file: TableFile) -> Iterator[Row]:
    """The file as it stands, blank lines too, in passages that end where a line does."""
    lines: list[str] = []
    length, start = 0, 1
    for number, line in enumerate(lines_of(file), 1):
        lines.append(line)
        length += len(line)
        if length >= PASSAGE_LENGTH:
            yield {"text": "".join(lines), ORIGIN: file.where(start)}
            lines, length, start = [], 0, number + 1
    if lines:
        yield {"text": "".join(lines), ORIGIN: file.where(start)}


def lines_of(file: TableFile, newline: str | None = None) -> Iterator[str]:
    with file.text(newline) as text:
        for number in count(1):
            if not (line := text.readline(MAX_ROW_LENGTH + 1)):
                return
            if len(line) > MAX_ROW_LENGTH:
                raise file.error(f"line {number} is over {MAX_ROW_LENGTH:,} characters, the limit. Split it.")
            yield line
