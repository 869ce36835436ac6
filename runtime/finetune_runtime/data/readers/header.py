"""Rows of cells under a header, as CSV files and sheets have them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import mode

from finetune_api.reasons import JobError
from finetune_runtime.data.file import ORIGIN, PREVIEW_ROWS, UNNAMED, DataFile, Preview, Row
from finetune_runtime.data.schema import Schema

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


def find_headers(
    file: DataFile, schema: Schema, readings: Iterable[tuple[str, Cells]]
) -> Iterator[tuple[str, Header]]:
    """Those of a file's readings that have the wanted columns. If none has, the closest explains why."""
    errors = [((-1, False), file.error("there are no rows."))]
    found = False
    for name, rows in readings:
        if not (top := list(islice(rows, _HEADER_SEARCH_ROWS))):
            continue
        matches = [schema.count_matches(cells) for _, cells in top]
        row, cells = top[matches.index(max(matches))]  # anything above it is a title
        try:
            header = Header(row if max(matches) else 0, cells, file.find_columns(schema, cells))
        except JobError as error:
            errors.append(((max(matches), len(cells) > 1), error))
        else:
            found = True
            yield name, header
    if not found:
        raise max(errors, key=lambda error: error[0])[1]


def read_body(file: DataFile, header: Header, rows: Cells, is_delimited: bool) -> Iterator[Row]:
    names = {field: header.cells[at] for field, at in header.positions.items()} if header.row else None
    file.note_unread(header.cells if header.row else [], header.positions)
    # Text with a separator in it runs on into the cells after the last that has a name.
    width = max(at for at, name in enumerate(header.cells, 1) if name.strip() or not header.row)
    for number, cells in rows:
        if number > header.row:
            if len(cells) > width and (extra := [at for at in range(width, len(cells)) if cells[at].strip()]):
                if is_delimited:
                    remedy = "Put text that holds the separator in double quotes, or give the column a name."
                    raise file.error(f"there are more than {width} cells. {remedy}", number)
                if header.row:
                    file.unread_columns[f"{UNNAMED} {extra[0] + 1}"] = None
            row = {field: cells[at] if at < len(cells) else "" for field, at in header.positions.items()}
            if row == names and len(row) > 1:  # files that were joined; it would become a class of its own
                raise file.error("the header stands here again. Remove it.", number)
            yield row | {ORIGIN: file.origin(number)}


def preview_cells(file: DataFile, rows: Cells) -> Preview:
    """With no column to look for, the header is the first row that is as full as most."""
    grid = [[cell.strip() for cell in cells] for _, cells in islice(rows, PREVIEW_ROWS)]
    if not grid:
        raise file.error("there are no rows.")
    counts = [sum(map(bool, cells)) for cells in grid]
    usual = mode(counts)
    # pandas leaves the name of its index empty.
    start = next(at for at, count in enumerate(counts) if count + (count > 1 and not grid[at][0]) >= usual)
    first, *body = grid[start:]
    columns = [[cells[at] if at < len(cells) else "" for cells in body] for at in range(len(first))]
    if any(name and name in values for name, values in zip(first, columns, strict=True)):  # it is no header
        return {number: values for number, values in enumerate(columns, 1) if any(values)}
    return {name: values for name, values in zip(first, columns, strict=True) if name}
