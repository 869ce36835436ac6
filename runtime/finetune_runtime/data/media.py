"""Columns whose cells are files, such as images: in a folder for each class, or named by a table."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from os.path import commonprefix, normpath

from finetune_api.locations import is_address
from finetune_api.reasons import Reason
from finetune_runtime.data.file import ORIGIN, Row, bad_data, split_named
from finetune_runtime.data.schema import Schema
from finetune_runtime.data.sources import Source, SourceFile
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.storage.copies import TRANSFERS
from finetune_runtime.storage.errors import reading

MAX_FILE_BYTES = 100_000_000


def is_media(name: str, schema: Schema) -> bool:
    return name.lower().endswith(_suffixes(schema))


def files_in(source: Source, schema: Schema) -> list[SourceFile]:
    return [file for file in source.files if is_media(file.shown, schema)]


def rows_of_class_folders(source: Source, files: list[SourceFile], schema: Schema) -> Iterator[Row]:
    medium = str(schema.media_column)
    (label,) = schema.columns.keys() - {medium}
    depth = commonprefix([file.shown for file in files]).count("/")  # an archive may add a folder of its own
    splits = {split_named(parts[depth]): parts[: depth + 1] for parts in (f.shown.split("/") for f in files)}
    if not source.is_pattern and "train" in splits and len(splits) > 1 and None not in splits:
        problem = (
            f"holds several splits. Set {source.field} to one of them, such as {'/'.join(splits['train'])}."
        )
        raise bad_data(source.path.uri, problem)
    for file in files:
        parts = file.shown.split("/")
        if not source.is_pattern and len(parts) != depth + 2:
            raise bad_data(
                file.shown,
                f"is not directly in one of several classes' folders. Set {source.field} to the folder that"
                f" holds those, to a pattern such as all/**/*{_suffixes(schema)[0]}, or to a table.",
            )
        yield {medium: file.path, label: parts[-2], ORIGIN: file.shown}


def path_beside(table: StoragePath, written: str, origin: str) -> StoragePath:
    if written.startswith(("gs://", "s3://", "hf://", "/")):
        return storage_path(written)
    if is_address(written):
        raise bad_data(origin, f"{written:.100} should be a path, or an address in a bucket.")
    path = table.parent
    for part in normpath(written.replace("\\", "/")).split("/"):
        path = path.parent if part == ".." else path / part
    return path


def with_bytes(rows: Iterator[Row], schema: Schema) -> Iterator[Row]:
    with ThreadPoolExecutor(TRANSFERS) as threads:
        while some := list(islice(rows, 4 * TRANSFERS)):
            yield from threads.map(partial(_loaded, str(schema.media_column)), some)


def _loaded(name: str, row: Row) -> Row:
    content = row[name]
    if isinstance(content, StoragePath):
        with reading(row[ORIGIN], Reason.BAD_DATA), content.as_local_file() as path, path.open("rb") as file:
            content = file.read(min(path.stat().st_size, MAX_FILE_BYTES + 1))
    if len(content) > MAX_FILE_BYTES:
        raise bad_data(row[ORIGIN], f"the {name} is over {MAX_FILE_BYTES:,} bytes, the limit. Scale it down.")
    return row | {name: content}


def _suffixes(schema: Schema) -> tuple[str, ...]:
    return schema.features[schema.media_column].media_suffixes if schema.media_column else ()
