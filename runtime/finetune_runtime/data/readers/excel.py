"""Excel workbooks."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from finetune_runtime.data.file import PREVIEW_ROWS, DataFile, Preview, Row
from finetune_runtime.data.readers.header import Cells, filled, find_headers, preview_cells, read_body
from finetune_runtime.data.schema import Schema


def read(file: DataFile, schema: Schema) -> Iterator[Row]:
    with _opened(file) as book:
        names = book.sheet_names
        if (wanted := schema.data.sheet) and wanted not in names:
            raise file.error(f"there is no sheet {wanted!r}. Set spec.data.sheet to one of {names}.")
        readings = ((name, _rows(book, name)) for name in ([wanted] if wanted else names))
        headers = dict(find_headers(file, schema, readings))
        if len(headers) > 1:
            raise file.error(f"the sheets {list(headers)} all have the columns. Set spec.data.sheet to one.")
        ((name, header),) = headers.items()
        yield from read_body(file, header, _rows(book, name))


def preview(file: DataFile) -> Preview:
    """Of the first sheet that holds anything."""
    with _opened(file) as book:
        sheets = (list(islice(_rows(book, name), PREVIEW_ROWS)) for name in book.sheet_names)
        return preview_cells(file, next(filter(None, sheets), []))


@contextmanager
def _opened(file: DataFile) -> Iterator[CalamineWorkbook]:
    try:
        with file.open() as stream:
            yield CalamineWorkbook.from_filelike(stream)
    except CalamineError as error:
        raise file.error(f"not a readable workbook: {error}.") from error


def _rows(book: CalamineWorkbook, name: str) -> Cells:
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    return filled([_as_text(cell) for cell in row] for row in rows)


def _as_text(cell: Any) -> str:
    """As Excel shows a cell of the General format."""
    match cell:
        case bool():
            return str(cell).upper()
        case float():
            return f"{cell:.15g}"
    return str(cell)
