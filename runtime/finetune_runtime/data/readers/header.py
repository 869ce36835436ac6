"""Rows of cells under a header, as CSV files and sheets have them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from finetune_api.reasons import JobError
from finetune_runtime.data.columns import ORIGIN, Row, TableFile

_HEADER_SEARCH_ROWS = 20

Cells = Iterable[tuple[int, list[str]]]
"""The rows that hold anything, numbered as a spreadsheet numbers them."""


@dataclass(frozen=True)
class Header:
    row: int
    """0 in a file whose columns are numbered. Its first row then stands in for the header."""
    cells: list[str]
    positions: dict[str, int]


def filled(rows: Iterable[list[str]]) -> Iterator[tuple[int, list[str]]]:
    return ((number, cells) for number, cells in enumerate(rows, 1) if any(map(str.strip, cells)))


def find_headers(file: TableFile, readings: Iterable[tuple[str, Cells]]) -> Iterator[tuple[str, Header]]:
    """Those of a file's readings that have the wanted columns. If none has, the closest explains why."""
    errors = [((-1, False), file.error("there are no rows."))]
    found = False
    for name, rows in readings:
        if not (top := list(islice(rows, _HEADER_SEARCH_ROWS))):
            continue
        matches = [file.count_matches(cells) for _, cells in top]
        row, cells = top[matches.index(max(matches))]  # anything above it is a title
        try:
            header = Header(row if max(matches) else 0, cells, file.find_columns(cells))
        except JobError as error:
            errors.append(((max(matches), len(cells) > 1), error))
        else:
            found = True
            yield name, header
    if not found:
        raise max(errors, key=lambda error: error[0])[1]


def read_body(file: TableFile, header: Header, rows: Cells) -> Iterator[Row]:
    names = {field: header.cells[at] for field, at in header.positions.items()} if header.row else None
    for number, cells in rows:
        if number > header.row:
            row = {field: cells[at] if at < len(cells) else "" for field, at in header.positions.items()}
            if row == names and len(row) > 1:  # files that were joined; it would become a class of its own
                raise file.error("the header stands here again. Remove it.", number)
            yield row | {ORIGIN: file.where(number)}
