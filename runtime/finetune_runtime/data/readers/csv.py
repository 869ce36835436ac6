"""CSV and TSV.

Readers that guess the dialect take apostrophes for quotes, split a TSV at its commas and drop rows as
a title, all without a word. Here the separator is the first under which the wanted columns are there.
"""

import csv
from collections.abc import Iterator

from finetune_api.reasons import JobError
from finetune_runtime.data.columns import MAX_ROW_LENGTH, Row, TableFile
from finetune_runtime.data.readers.header import Cells, filled, find_headers, read_body
from finetune_runtime.data.readers.text import lines_of


def read_delimited(file: TableFile) -> Iterator[Row]:
    csv.field_size_limit(MAX_ROW_LENGTH)
    separators = "\t,;|" if ".tsv" in file.name.rpartition("/")[2].lower() else ",;\t|"
    separator, header = next(find_headers(file, ((s, _rows(file, s, strict=False)) for s in separators)))
    rows = _rows(file, separator, quoted=separator != "\t" or _tsv_has_quoting(file))
    return read_body(file, header, _no_wider_than(len(header.cells), file, rows, header.row))


def _tsv_has_quoting(file: TableFile) -> bool:
    """Many a TSV has quotes as plain characters. Taken for quoting, they fail, or swallow whole rows."""
    try:
        return not any(
            "\t" in cell and ("\n" in cell or "\r" in cell)
            for _, cells in _rows(file, "\t")
            for cell in cells
        )
    except JobError:
        return False


def _no_wider_than(width: int, file: TableFile, rows: Cells, header_row: int) -> Cells:
    for number, cells in rows:
        if len(cells) > width and number > header_row and any(map(str.strip, cells[width:])):
            remedy = "Put text that holds the separator in double quotes."
            raise file.error(f"there are more than {width} cells. {remedy}", number)
        yield number, cells


def _rows(file: TableFile, separator: str, quoted: bool = True, strict: bool = True) -> Cells:
    quote, number = '"' if quoted else None, 0
    lines = lines_of(file, newline="")
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, strict=strict, skipinitialspace=True)
    try:
        for number, cells in filled(reader):
            yield number, cells
    except csv.Error as error:
        problem = (
            f"a cell is over {MAX_ROW_LENGTH:,} characters, or a quote is never closed."
            if "field limit" in str(error)
            else 'a quote is never closed, or one inside a quoted cell is not doubled ("").'
        )
        raise file.error(problem, number + 1) from None
