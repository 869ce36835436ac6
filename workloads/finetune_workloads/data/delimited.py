"""CSV and TSV.

Readers that guess the dialect take apostrophes for quotes, split a TSV at its commas and drop rows as
a title, all without a word. Here the separator is the first under which the wanted columns are there.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from finetune_api.reasons import JobError
from finetune_workloads.data.columns import NOT_UTF8, ROW, Wanted, bad_data, find_columns, folded

MAX_CELL_LENGTH = 10_000_000
_HEADER_SEARCH_ROWS = 20


@dataclass(frozen=True)
class _Header:
    separator: str
    row: int
    """0 in a file whose columns are numbered. Its first row then stands in for the header."""
    cells: list[str]
    positions: dict[str, int]


def read_delimited(path: Path, wanted: Wanted) -> pa.Table:
    csv.field_size_limit(MAX_CELL_LENGTH)
    header = _find_header(path, wanted)
    try:
        return _read_body(path, header, quoted=True)
    except JobError:
        if header.separator != "\t":
            raise
    return _read_body(path, header, quoted=False)  # many a TSV has quotes as plain characters


def _find_header(path: Path, wanted: Wanted) -> _Header:
    names = {folded(column) for column in wanted.values() if isinstance(column, str)}
    errors = []
    for separator in "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|":
        top = list(islice(_rows(path, separator, strict=False), _HEADER_SEARCH_ROWS))
        if not top:
            raise bad_data(path, "there are no rows.")
        # Anything above the header is a title. Without a full match, the closest row explains the error.
        matches = [len(names.intersection(map(folded, cells))) for _, cells in top]
        row, cells = top[matches.index(max(matches))]
        try:
            return _Header(separator, row if names else 0, cells, find_columns(path, cells, wanted))
        except JobError as error:
            errors.append(((max(matches), len(cells) > 1), error))
    raise max(errors, key=lambda error: error[0])[1]


def _read_body(path: Path, header: _Header, quoted: bool) -> pa.Table:
    width, positions = len(header.cells), list(header.positions.values())
    names = [header.cells[position] for position in positions] if header.row else None
    numbers, rows = [], []
    for number, cells in _rows(path, header.separator, quoted=quoted):
        if number <= header.row:
            continue
        if len(cells) > width and any(map(str.strip, cells[width:])):
            problem = (
                f"there are more than {width} cells. Put text that holds the separator in double quotes."
            )
            raise bad_data(path, problem, number)
        values = [cells[position] if position < len(cells) else "" for position in positions]
        if values == names:  # files that were joined; it would become a class of its own
            raise bad_data(path, "the header stands here again. Remove it.", number)
        numbers.append(number)
        rows.append(values)
    columns = {
        field: pa.array([values[at] for values in rows], pa.large_string())
        for at, field in enumerate(header.positions)
    }
    return pa.table(columns | {ROW: numbers})


def _rows(
    path: Path, separator: str, quoted: bool = True, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, numbered as a spreadsheet numbers them."""
    number = 0
    with path.open(encoding="utf-8-sig", newline="") as file:
        quote = '"' if quoted else None
        reader = csv.reader(file, delimiter=separator, quotechar=quote, strict=strict, skipinitialspace=True)
        try:
            for number, cells in enumerate(reader, 1):
                if any(map(str.strip, cells)):
                    yield number, cells
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 20) : error.end + 20]
            raise bad_data(path, f"{NOT_UTF8} It fails near {near!r}.") from None
        except csv.Error as error:
            problem = (
                f"a cell is over {MAX_CELL_LENGTH:,} characters, or a quote is never closed."
                if "field limit" in str(error)
                else 'a quote is never closed, or one inside a quoted cell is not doubled ("").'
            )
            raise bad_data(path, problem, number + 1) from None
