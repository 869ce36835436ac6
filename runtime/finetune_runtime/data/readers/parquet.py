"""Parquet, with the class names and images that Hugging Face data sets keep in it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetune_runtime.data.features.base import EMBEDDED_FILE, UNLABELLED
from finetune_runtime.data.file import ORIGIN, DataFile, Preview, Row
from finetune_runtime.data.schema import Schema

_ROWS_AT_A_TIME = 256  # they may be photographs


def read(file: DataFile, schema: Schema) -> Iterator[Row]:
    numbers = count(1)
    with _opened(file) as table:
        types = table.schema_arrow
        file.note_unread(types.names, positions := file.find_columns(schema, types.names))
        chosen = {key: types.names[at] for key, at in positions.items()}
        classes = {}
        for key, name in chosen.items():
            names_classes = schema.features[key].has_class_names and key == schema.columns[key].name
            classes[key] = _class_names(types, name) if names_classes else {}
        for batch in table.iter_batches(_ROWS_AT_A_TIME, columns=list(chosen.values())):
            for key, name in chosen.items():
                if pa.types.is_nested(batch[name].type) and key != schema.media_column:
                    first = batch[name].drop_null()[:1].to_pylist()  # all have its type
                    if not all(map(schema.features[key].takes_nested, first)):
                        raise file.not_nested(schema, key, next(numbers))
            columns = {
                key: _files(batch[name]) if key == schema.media_column else _texts(batch[name], classes[key])
                for key, name in chosen.items()
            }
            for values in zip(*columns.values(), strict=True):
                yield dict(zip(columns, values, strict=True)) | {ORIGIN: file.origin(next(numbers))}


def preview(file: DataFile) -> Preview:
    with _opened(file) as table:
        if (batch := next(table.iter_batches(_ROWS_AT_A_TIME), None)) is None:
            raise file.error("there are no rows.")
        return {name: _previewed(batch[name]) for name in batch.column_names}


@contextmanager
def _opened(file: DataFile) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, ValueError) as error:
        raise file.error(f"not a readable Parquet file: {error}") from error


def _previewed(column: pa.Array) -> list[str]:
    if "binary" in str(column.type) and not pa.types.is_fixed_size_binary(column.type):
        return [EMBEDDED_FILE] * len(column)
    try:
        return [text or "" for text in _texts(column, {})]
    except pa.ArrowException:  # a type that no task reads
        return [""] * len(column)


def _files(column: pa.Array) -> list[Any]:
    """Each one's bytes, or its path."""
    return [(c.get("bytes") or c.get("path")) if isinstance(c, dict) else c for c in column.to_pylist()]


def _texts(column: pa.Array, classes: dict[str, str]) -> list[Any]:
    if pa.types.is_nested(column.type):
        values = column.to_pylist()
        if classes:
            values = [[classes.get(str(number), number) for number in cell or ()] for cell in values]
        return [
            json.dumps(_without_nulls(value), ensure_ascii=False, default=str) if value else None
            for value in values
        ]
    present = pc.invert(pc.is_null(column, nan_is_null=True))
    texts: list[Any] = pc.if_else(present, column.cast(pa.large_string()), None).to_pylist()
    names: dict[str, Any] = classes | {"-1": UNLABELLED}
    return list(map(names.get, texts)) if classes else texts


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object of a column the keys of all the others."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _class_names(types: pa.Schema, column: str) -> dict[str, str]:
    described = json.loads((types.metadata or {}).get(b"huggingface", "{}"))
    feature = described.get("info", {}).get("features", {}).get(column, {})
    feature = (
        feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    )  # of a list's items
    names = feature.get("names", [])
    return {str(number): name for number, name in enumerate(names)}
