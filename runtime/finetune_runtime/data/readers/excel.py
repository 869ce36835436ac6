"""Excel workbooks.

Quicker readers than openpyxl hold a sheet as a full grid, which one stray cell far out makes gigabytes large.
"""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from finetune_api.reasons import JobError
from finetune_runtime.data.file import PREVIEW_ROWS, DataFile, Preview, Row
from finetune_runtime.data.readers.header import Cells, filled, find_headers, preview_cells, read_body
from finetune_runtime.data.schema import Schema
from finetune_runtime.utils import heartbeat


def read(file: DataFile, schema: Schema) -> Iterator[Row]:
    with _sheets(file) as sheets:
        if (wanted := schema.data.sheet) and wanted not in sheets:
            raise file.error(f"there is no sheet {wanted!r}. Set spec.data.sheet to one of {list(sheets)}.")
        readings = ((name, _rows(sheets[name])) for name in ([wanted] if wanted else sheets))
        headers = dict(find_headers(file, schema, readings))
        if len(headers) > 1:
            raise file.error(f"the sheets {list(headers)} all have the columns. Set spec.data.sheet to one.")
        ((name, header),) = headers.items()
        yield from read_body(file, header, _rows(sheets[name]), is_delimited=False)


def preview(file: DataFile) -> Preview:
    """Of the sheet with the most rows, since another may be a cover."""
    with _sheets(file) as sheets:
        tops = (list(islice(_rows(sheet), PREVIEW_ROWS)) for sheet in sheets.values())
        longest = max(tops, key=len, default=None)
        return preview_cells(file, longest or [])


@contextmanager
def _sheets(file: DataFile) -> Iterator[dict[str, Any]]:
    with file.open() as stream:
        try:
            with warnings.catch_warnings(action="ignore"):  # of styles and the like
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            with closing(book):
                yield {sheet.title: sheet for sheet in book.worksheets}
        except JobError:
            raise
        except Exception as error:  # it passes on whatever its zip and XML readers raise
            raise file.error(f"not a readable workbook: {error}.") from error


def _rows(sheet: Any) -> Cells:
    sheet.reset_dimensions()  # or each row is as wide as the widest
    for number, cells in filled([_as_text(cell) for cell in row] for row in sheet.iter_rows()):
        heartbeat.beat("reading a workbook")
        yield number, cells


def _as_text(cell: Any) -> str:
    """As Excel shows a cell of the General format. One with an error, such as #N/A, is empty."""
    match None if cell.data_type == "e" else cell.value:
        case None:
            return ""
        case str(text):
            return str(unescape(text))
        case bool(value):
            return str(value).upper()
        case float(value):
            return f"{value:.15g}"
        case datetime() as value if value.time() == time():
            return str(value.date())
    return str(cell.value)
