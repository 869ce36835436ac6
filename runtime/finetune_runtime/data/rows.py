"""Reads the rows of a source's files, one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from finetune_runtime.data import media, readers
from finetune_runtime.data.file import ORIGIN, DataFile, Row, bad_data, suffix_of
from finetune_runtime.data.schema import Schema
from finetune_runtime.data.sources import Source, SourceFile


@dataclass
class SkipStats:
    """What was passed over, so that it can be reported."""

    empty_rows: int = 0
    files: list[str] = field(default_factory=list)


def read_rows(source: Source, schema: Schema, skips: SkipStats) -> Iterator[Row]:
    """Each has a value for every column of the schema, if only None."""
    if files := media.files_in(source, schema):
        skips.files += [file.shown for file in source.files if not media.is_media(file, schema)]
        return media.with_bytes(media.rows_of_class_folders(source, files, schema), schema)
    rows = (row for file in _tables_in(source, schema, skips) for row in _read(file, schema, skips))
    return media.with_bytes(rows, schema) if schema.media_column else rows


def _tables_in(source: Source, schema: Schema, skips: SkipStats) -> list[SourceFile]:
    reads_text = all(feature.reads_text_files for feature in schema.features.values())
    formats = readers.FORMATS if reads_text else readers.TABLE_FORMATS
    files = [file for file in source.files if suffix_of(file.shown) in formats]
    if not files:
        raise bad_data(source.path.uri, readers.unknown_format(formats))
    skips.files += [file.shown for file in source.files if suffix_of(file.shown) not in formats]
    return files


def _read(file: SourceFile, schema: Schema, skips: SkipStats) -> Iterator[Row]:
    blank = dict.fromkeys(column.name for column in schema.columns.values())
    needed = {
        key: wanted
        for mapping in schema.mappings
        for key, wanted in mapping.items()
        if schema.features[key].when_empty != "keep" and schema.columns[key].presence != "if present"
    }
    listed = [key for key, column in schema.columns.items() if key != column.name]
    with file.path.as_local_file() as path:
        for row in readers.read(DataFile(file.shown, path, schema.data.encoding), schema):
            if empty := next((key for key in row if key in needed and not _is_filled(row[key])), None):
                if schema.features[empty].when_empty == "refuse":
                    problem = f"column {needed[empty]!r} is empty. Fill it, or remove the row."
                    raise bad_data(row[ORIGIN], problem)
                skips.empty_rows += 1
                continue
            for key in listed:
                name, _, column = key.partition(".")
                row.setdefault(name, {})[column] = row.pop(key)
            if (medium := schema.media_column) and not isinstance(row[medium], bytes):
                row[medium] = media.path_beside(file.path, str(row[medium]).strip(), row[ORIGIN])
            yield blank | row


def _is_filled(value: str | bytes | None) -> bool:
    return bool(value) and not (isinstance(value, str) and value.isspace())
