"""Reads the rows of a source's files, one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from finetune_api.reasons import JobError
from finetune_runtime.data import media, readers
from finetune_runtime.data.features.base import UNLABELLED, Target
from finetune_runtime.data.file import ORIGIN, DataFile, Row, bad_data, split_named, suffix_of
from finetune_runtime.data.labels import IF_UNLABELLED
from finetune_runtime.data.schema import Schema
from finetune_runtime.data.sources import Source, SourceFile


@dataclass
class SkipStats:
    """What was passed over or is doubtful, so that it can be reported."""

    empty_rows: int = 0
    unlabelled_rows: int = 0
    files: list[str] = field(default_factory=list)
    columns: dict[str, None] = field(default_factory=dict)
    files_of_other_splits: list[str] = field(default_factory=list)
    """By their names. They are read all the same."""


def is_data(schema: Schema, name: str) -> bool:
    return suffix_of(name) in _formats(schema) or media.is_media(name, schema)


def read_rows(source: Source, schema: Schema, skips: SkipStats) -> Iterator[Row]:
    """Each has a value for every column of the schema, if only None."""
    images = media.files_in(source, schema)
    if not (files := images or [file for file in source.files if suffix_of(file.shown) in _formats(schema)]):
        raise bad_data(source.path.uri, readers.unknown_format(_formats(schema)))
    read = {file.shown for file in files}
    skips.files += [file.shown for file in source.files if file.shown not in read]
    if images:
        return media.with_bytes(media.rows_of_class_folders(source, images, schema), schema)
    splits = {file.shown: split_named(file.path.name) for file in files}
    if "train" in splits.values():
        skips.files_of_other_splits += [
            name for name, split in splits.items() if split not in (None, "train")
        ]
    rows = (row for file in files for row in _read(file, source, schema, skips))
    return media.with_bytes(rows, schema) if schema.media_column else rows


def _formats(schema: Schema) -> dict[str, str]:
    reads_text = all(feature.reads_text_files for feature in schema.features.values())
    return readers.FORMATS if reads_text else readers.TABLE_FORMATS


def _read(file: SourceFile, source: Source, schema: Schema, skips: SkipStats) -> Iterator[Row]:
    blank = dict.fromkeys(column.name for column in schema.columns.values())
    needed = {
        key: wanted
        for mapping in schema.mappings
        for key, wanted in mapping.items()
        if schema.features[key].when_empty != "keep"
    }
    listed = [key for key, column in schema.columns.items() if key != column.name]
    with file.path.as_local_file() as path:
        for row in readers.read(DataFile(file.shown, path, schema.data.encoding, skips.columns), schema):
            if UNLABELLED in row.values():
                skips.unlabelled_rows += 1
                continue
            if empty := next((key for key in row if key in needed and not _is_filled(row[key])), None):
                if schema.features[empty].when_empty == "refuse":
                    raise _empty(row, needed[empty], source, issubclass(schema.features[empty], Target))
                skips.empty_rows += 1
                continue
            for key in listed:
                name, _, column = key.partition(".")
                row.setdefault(name, {})[column] = row.pop(key)
            if (medium := schema.media_column) and not isinstance(row[medium], bytes):
                row[medium] = media.path_beside(file.path, str(row[medium]).strip(), row[ORIGIN])
            yield blank | row


def _empty(row: Row, column: str | int, source: Source, is_target: bool) -> JobError:
    more = f" {IF_UNLABELLED}" if is_target and source.split == "validation" else ""
    return bad_data(row[ORIGIN], f"column {column!r} is empty. Fill it, or remove the row.{more}")


def _is_filled(value: str | bytes | None) -> bool:
    return bool(value) and not (isinstance(value, str) and value.isspace())
