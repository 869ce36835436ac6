"""Reads the wanted columns of a user's file, every value as the text that was written."""

import glob
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetune_api.reasons import JobError, Reason

ROW = "row"
"""The column that holds each row's number in its file."""

Wanted = dict[str, str | int]
"""A field of spec.data.columns, and the name or number of its column."""

_HEADER_SEARCH_ROWS = 20
_MAX_ROW_BYTES = 16_000_000


def bad_data(path: Path, problem: str, row: int | None = None) -> JobError:
    return JobError(Reason.BAD_DATA, f"{path}{f', row {row}' if row else ''}: {problem}")


def read_table(path: Path, wanted: Wanted) -> pa.Table:
    """A string column for each wanted field, and ROW. Rows with no value at all are passed over."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise bad_data(path, f"the file's name should end in one of {', '.join(_READERS)}.")
    table = reader(path, wanted)
    if table.num_rows == 0:
        raise bad_data(path, "there are no rows.")
    for field, column in wanted.items():
        empty = table.filter(pc.invert(_is_filled(table[field])))
        if empty.num_rows:
            problem = (
                f"column {column!r} is empty ({empty.num_rows:,} such rows in all). Fill or remove them."
            )
            raise bad_data(path, problem, empty[ROW][0].as_py())
    return table


def _read_delimited(path: Path, wanted: Wanted) -> pa.Table:
    grid = _Grid(path, _read_cells(path)).without_empty_rows()
    if grid.cells.num_rows == 0:
        return grid.cells
    if all(isinstance(column, int) for column in wanted.values()):
        first, body = grid.values(0), grid
    else:
        top = [grid.values(index) for index in range(min(_HEADER_SEARCH_ROWS, grid.cells.num_rows))]
        names = {_folded(str(column)) for column in wanted.values()}
        # Anything above the header is a title. Without a full match, the closest row explains the error.
        index = max(range(len(top)), key=lambda index: len(names.intersection(map(_folded, top[index]))))
        first, body = top[index], _Grid(path, grid.cells.slice(index + 1))
    positions = _find_columns(path, first, wanted)
    body.require_width(len(first))
    if body is not grid:
        body.require_no_row({position: first[position] for position in positions.values()})
    columns = {field: body.cells.column(position) for field, position in positions.items()}
    return pa.table(columns | {ROW: body.cells[ROW]})


def _read_cells(path: Path) -> pa.Table:
    # Left to guess, DuckDB takes apostrophes for quotes and drops rows as comments or as a title.
    # With an impossible nullstr, an empty cell is '' and only a cell that is not there is null.
    query = f"""
        from read_csv($path, header = false, all_varchar = true, skip = 0, comment = '',
            null_padding = true, nullstr = chr(1), parallel = false, hive_partitioning = false,
            max_line_size = {_MAX_ROW_BYTES}, quote = $quote, escape = $quote)
    """
    # In a TSV, quotes may be plain characters. That reading is taken only if the other is impossible.
    quotes = ['"', ""] if path.suffix.lower() == ".tsv" else ['"']
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        for quote in quotes:
            try:
                cells = connection.execute(query, {"path": glob.escape(str(path)), "quote": quote})
                return _numbered(cells.to_arrow_table())
            except duckdb.Error as error:
                failure = str(error)
    line = re.search(r"Error on Line: (\d+)", failure)
    if "utf-8 encoded" in failure:
        problem = "the text is not UTF-8. Save the file as UTF-8."
    elif "Maximum line size" in failure:
        problem = f"the row is over {_MAX_ROW_BYTES:,} bytes, or a quote is never closed."
    else:
        problem = (
            "the rows cannot be told apart. Look for a quote that is never closed or not doubled,"
            " for a row with too many cells, and for mixed line endings."
        )
    raise bad_data(path, problem, int(line[1]) if line else None)


@dataclass(frozen=True)
class _Grid:
    """The cells of a delimited file, and ROW."""

    path: Path
    cells: pa.Table

    def values(self, index: int) -> list[str]:
        row = [column[index].as_py() for column in self.cells.columns[:-1]]
        return [value for value in row if value is not None]

    def without_empty_rows(self) -> "_Grid":
        return _Grid(self.path, self.cells.filter(self._filled_from(0)))

    def require_width(self, width: int) -> None:
        if (wide := self.cells.filter(self._filled_from(width))).num_rows:
            problem = (
                f"there are more than {width} cells. Put text that holds the separator in double quotes."
            )
            raise bad_data(self.path, problem, wide[ROW][0].as_py())

    def require_no_row(self, header: dict[int, str]) -> None:
        """Joined files repeat their header, which would become a class of its own."""
        repeats = self.cells
        for position, name in header.items():
            repeats = repeats.filter(pc.equal(repeats.column(position), name))
        if repeats.num_rows:
            raise bad_data(self.path, "the header stands here again. Remove it.", repeats[ROW][0].as_py())

    def _filled_from(self, position: int) -> pa.Array:
        filled = pa.repeat(False, self.cells.num_rows)
        for column in self.cells.columns[position:-1]:
            filled = pc.or_(filled, _is_filled(column))
        return filled


def _read_json_lines(path: Path, wanted: Wanted) -> pa.Table:
    columns: dict[str, list[str | None]] = {field: [] for field in wanted}
    numbers = []
    positions_by_keys: dict[tuple[str, ...], dict[str, int]] = {}
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
                keys, values = tuple(record), list(record.values())
            except UnicodeDecodeError:
                raise bad_data(path, "the text is not UTF-8. Save the file as UTF-8.", number) from None
            except (ValueError, TypeError, AttributeError, RecursionError):
                raise bad_data(path, "each line should be one whole JSON object.", number) from None
            if keys not in positions_by_keys:
                positions_by_keys[keys] = _find_columns(path, keys, wanted, number)
            for field, position in positions_by_keys[keys].items():
                value = values[position]
                if isinstance(value, list | dict):
                    raise bad_data(path, f"{keys[position]!r} should hold one text or number.", number)
                columns[field].append(json.dumps(value) if isinstance(value, bool) else value)
            numbers.append(number)
    try:
        return pa.table(
            {field: pa.array(texts, pa.large_string()) for field, texts in columns.items()} | {ROW: numbers}
        )
    except UnicodeEncodeError as error:
        raise bad_data(path, f"half of a surrogate pair in {error.object[:60]!a}. Remove it.") from None


def _read_parquet(path: Path, wanted: Wanted) -> pa.Table:
    try:
        file = pq.ParquetFile(path)
        names = file.schema_arrow.names
        chosen = {field: names[at] for field, at in _find_columns(path, names, wanted).items()}
        table = file.read(list(set(chosen.values())))
        columns = {}
        for field, name in chosen.items():
            column = table[name]
            if pa.types.is_nested(column.type):
                raise bad_data(path, f"column {name!r} should hold one text or number in each row.")
            present = pc.invert(pc.is_null(column, nan_is_null=True))
            columns[field] = pc.if_else(present, column.cast(pa.large_string()), None)
        return _numbered(pa.table(columns))
    except pa.ArrowException as error:
        raise bad_data(path, f"not a readable Parquet file: {error}") from error


def _find_columns(path: Path, names: Sequence[str], wanted: Wanted, row: int | None = None) -> dict[str, int]:
    positions: dict[str, int] = {}
    for field, column in wanted.items():
        setting = f"spec.data.columns.{field}"
        if isinstance(column, int):
            if column > len(names):
                raise bad_data(path, f"there are {len(names)} columns, but {setting} is {column}.", row)
            matches = [column - 1]
        else:
            matches = [at for at, name in enumerate(names) if name == column]
            matches = matches or [at for at, name in enumerate(names) if _folded(name) == _folded(column)]
        if not matches:
            found = ", ".join(f"{name:.40}" for name in names[:20])
            remedy = f"Set {setting} to one of these, or to a number if the file has no header."
            raise bad_data(path, f"there is no column {column!r} among: {found}. {remedy}", row)
        if len(matches) > 1:
            raise bad_data(path, f"{len(matches)} columns are named {column!r}. Rename all but one.", row)
        if matches[0] in positions.values():
            raise bad_data(path, f"{setting} names a column that another field has. Give each its own.")
        positions[field] = matches[0]
    return positions


def _folded(name: str) -> str:
    return name.strip().casefold()


def _is_filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(column), ""), False)


def _numbered(table: pa.Table) -> pa.Table:
    return table.append_column(ROW, pa.arange(1, table.num_rows + 1))


_READERS: dict[str, Callable[[Path, Wanted], pa.Table]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".jsonl": _read_json_lines,
    ".parquet": _read_parquet,
}
