"""Reads the wanted columns of a user's file, every value as the text that was written."""

import json
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetune_workloads.data.columns import NOT_UTF8, ROW, Wanted, bad_data, find_columns
from finetune_workloads.data.delimited import read_delimited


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
                raise bad_data(path, NOT_UTF8, number) from None
            except (ValueError, TypeError, AttributeError, RecursionError):
                raise bad_data(path, "each line should be one whole JSON object.", number) from None
            if keys not in positions_by_keys:
                positions_by_keys[keys] = find_columns(path, keys, wanted, number)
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
        chosen = {field: names[at] for field, at in find_columns(path, names, wanted).items()}
        table = file.read(list(set(chosen.values())))
        columns = {}
        for field, name in chosen.items():
            column = table[name]
            if pa.types.is_nested(column.type):
                raise bad_data(path, f"column {name!r} should hold one text or number in each row.")
            present = pc.invert(pc.is_null(column, nan_is_null=True))
            columns[field] = pc.if_else(present, column.cast(pa.large_string()), None)
        return _with_row_numbers(pa.table(columns))
    except pa.ArrowException as error:
        raise bad_data(path, f"not a readable Parquet file: {error}") from error


def _is_filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(column), ""), False)


def _with_row_numbers(table: pa.Table) -> pa.Table:
    return table.append_column(ROW, pa.arange(1, table.num_rows + 1))


_READERS: dict[str, Callable[[Path, Wanted], pa.Table]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": _read_json_lines,
    ".parquet": _read_parquet,
}
