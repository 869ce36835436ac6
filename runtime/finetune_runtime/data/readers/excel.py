"""Excel workbooks."""

from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from finetune_runtime.data.columns import Row, TableFile
from finetune_runtime.data.readers.header import Cells, filled, find_headers, read_body


def read_workbook(file: TableFile) -> Iterator[Row]:
    try:
        with file.open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
        names = book.sheet_names
        if (wanted := file.data.sheet) and wanted not in names:
            raise file.error(f"there is no sheet {wanted!r}. Set spec.data.sheet to one of {names}.")
        headers = dict(
            find_headers(file, ((name, _rows(book, name)) for name in ([wanted] if wanted else names)))
        )
        if len(headers) > 1:
            raise file.error(f"the sheets {list(headers)} all have the columns. Set spec.data.sheet to one.")
        ((name, header),) = headers.items()
        yield from read_body(file, header, _rows(book, name))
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
