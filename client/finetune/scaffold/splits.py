"""Finds the training data, and the validation data beside it, in a folder or a zip archive."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from finetune_runtime.data import archives, readers
from finetune_runtime.data.file import bad_data, is_hidden, outside_runs_and_models, split_named, suffix_of
from finetune_runtime.storage import storage_path


def find_splits(data: Path) -> dict[str, list[Path]]:
    """By the splits' names. A path may go on into an archive."""
    entries = _entries(data)
    while len(entries) == 1 and not split_named(entries[0].name) and (inner := _entries(entries[0])):
        entries = inner  # as in an archive of one folder
    splits = _by_split(entries)
    train = splits.get("train")
    # A folder of nothing but images is a class, such as trains beside cars.
    if train and (suffix_of(train[0].name) or _entries(train[0])):
        return splits
    if split_named(data.name) != "train":
        return {"train": [data]}
    beside = [path for path in _entries(data.parent) if _family(path) == _family(data)]
    return _by_split(beside) | {"train": [data]}


def files_in(data: Path) -> list[Path]:
    archive, inner = archives.split_address(str(data))
    if archive.lower().endswith(".zip") and Path(archive).is_file():
        with archives.opened(Path(archive), archive) as opened:
            return [Path(archive, name) for name in archives.names_in(opened, inner)]
    if not data.is_dir():
        return [data]
    root = storage_path(data)
    names = outside_runs_and_models(file.uri.removeprefix(root.uri) for file in root.files())
    return [data / name.lstrip("/") for name in sorted(names)]


@contextmanager
def as_local_file(path: Path) -> Iterator[Path]:
    archive, inner = archives.split_address(str(path))
    with TemporaryDirectory() as scratch:
        unpacked = inner and archives.unpack(Path(archive), archive, inner, bool, Path(scratch))[inner]
        if not (local := unpacked or path).is_file() and local.exists():
            raise bad_data(str(path), "is no file of data, and holds none.")
        yield local


def _entries(folder: Path) -> list[Path]:
    """Its own folders and files of data."""
    if folder.is_dir():
        found = {path: path.is_dir() for path in folder.iterdir() if not is_hidden(path.name)}
    else:
        inner = (file.relative_to(folder).parts for file in files_in(folder) if file != folder)
        found = {folder / parts[0]: len(parts) > 1 for parts in inner}
    formats = (*readers.FORMATS, ".zip")
    return sorted(path for path, is_folder in found.items() if is_folder or suffix_of(path.name) in formats)


def _by_split(paths: list[Path]) -> dict[str, list[Path]]:
    """Of several data sets or formats, those with the most files."""
    families = [
        [path for path in paths if _family(path) == _family(each)]
        for each in paths
        if split_named(each.name) == "train"
    ]
    splits: dict[str, list[Path]] = {}
    for path in max(families, key=len, default=[]):
        if name := split_named(path.name):
            splits.setdefault(name, []).append(path)
    return splits


def _family(path: Path) -> tuple[str, ...]:
    """What the files of one data set have in common: all of the name but the split and a shard's numbers."""
    name = re.sub(r"-\d+-of-\d+(-[0-9a-f]+)?", "", path.name.lower())
    return tuple(word for word in re.findall(r"[a-z]+|\d+", name) if not split_named(word))
