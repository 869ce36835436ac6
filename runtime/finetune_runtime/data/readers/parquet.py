"""Parquet, with the class names and images that Hugging Face data sets keep in it."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetune_runtime.data.columns import NESTED_FIELDS, ORIGIN, Row, TableFile

_ROWS_AT_A_TIME = 256  # they may be photographs


def read_parquet(file: TableFile) -> Iterator[Row]:
    numbers = count(1)
    try:
        with file.open() as stream:
            table = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            schema = table.schema_arrow
            chosen = {field: schema.names[at] for field, at in file.find_columns(schema.names).items()}
            classes = _class_names(schema, chosen.get("label"))
            for batch in table.iter_batches(_ROWS_AT_A_TIME, columns=list(chosen.values())):
                columns = {field: _values(file, field, batch[name]) for field, name in chosen.items()}
                if classes:  # -1 stands for a row without a label
                    columns["label"] = [classes.get(number) for number in columns["label"]]
                for values in zip(*columns.values(), strict=True):
                    yield dict(zip(columns, values, strict=True)) | {ORIGIN: file.where(next(numbers))}
    except pa.ArrowException as error:
        raise file.error(f"not a readable Parquet file: {error}") from error


def _values(file: TableFile, field: str, column: pa.Array) -> list[Any]:
    values: list[Any]
    if field == "image" and pa.types.is_struct(column.type):
        values = [image and (image.get("bytes") or image.get("path")) for image in column.to_pylist()]
    elif field == "image":
        values = column.to_pylist()
    elif not pa.types.is_nested(column.type):
        present = pc.invert(pc.is_null(column, nan_is_null=True))
        values = pc.if_else(present, column.cast(pa.large_string()), None).to_pylist()
    elif field in NESTED_FIELDS:
        values = [json.dumps(_without_nulls(v), default=str) if v else None for v in column.to_pylist()]
    else:
        raise file.error(f"spec.data.columns.{field} should hold one text or number in each row.")
    return values


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object of a column the keys of all the others."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _class_names(schema: pa.Schema, column: str | None) -> dict[str, str]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(column, {}).get("names", [])
    return {str(number): name for number, name in enumerate(names)}
