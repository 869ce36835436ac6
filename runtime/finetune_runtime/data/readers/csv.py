"""CSV and TSV.

Readers that guess the dialect take apostrophes for quotes, split a TSV at its commas and drop rows as
a title, all without a word. Here the separator is the first under which the wanted columns are there.
"""

import csv
from collections.abc import Iterator
from itertools import islice
from statistics import mode

from finetune_api.reasons import JobError
from finetune_runtime.data.file import MAX_ROW_LENGTH, PREVIEW_ROWS, DataFile, Preview, Row, suffix_of
from finetune_runtime.data.readers.header import Cells, filled, find_headers, preview_cells, read_body
from finetune_runtime.data.readers.text import lines_of
from finetune_runtime.data.schema import Schema


def read(file: DataFile, schema: Schema) -> Iterator[Row]:
    readings = ((separator, _rows(file, separator, strict=False)) for separator in _separators(file))
    separator, header = next(find_headers(file, schema, readings))
    return read_body(file, header, _all_rows(file, separator), is_delimited=True)


def preview(file: DataFile) -> Preview:
    """With no column to look for, the separator is the one that gives most rows the same number of cells."""

    def evenness(separator: str) -> int:
        widths = [len(cells) for _, cells in islice(_rows(file, separator, strict=False), PREVIEW_ROWS)]
        return widths.count(mode(widths)) if widths and mode(widths) > 1 else len(widths) // 2

    if not any(
        cell.strip(",;| \t") for _, cells in islice(_rows(file, ",", strict=False), 1) for cell in cells
    ):
        raise file.error("there are no rows.")
    return preview_cells(file, _all_rows(file, max(_separators(file), key=evenness)))


def _separators(file: DataFile) -> str:
    return "\t,;|" if suffix_of(file.name) == ".tsv" else ",;\t|"


def _all_rows(file: DataFile, separator: str) -> Cells:
    return _rows(file, separator, quoted=separator != "\t" or _tsv_has_quoting(file))


def _tsv_has_quoting(file: DataFile) -> bool:
    """Many a TSV has quotes as plain characters. Taken for quoting, they fail, or swallow whole rows."""
    try:
        return not any(
            "\t" in cell and ("\n" in cell or "\r" in cell)
            for _, cells in _rows(file, "\t")
            for cell in cells
        )
    except JobError:
        return False


def _rows(file: DataFile, separator: str, quoted: bool = True, strict: bool = True) -> Cells:
    csv.field_size_limit(MAX_ROW_LENGTH)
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
