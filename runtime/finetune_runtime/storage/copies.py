"""Whole folders: telling whether they have changed, and copying them to and from this machine."""

import hashlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from finetune_runtime.storage.path import StoragePath

TRANSFERS = 8


def checksum(files: Mapping[StoragePath, str | None], root: StoragePath) -> str:
    """Of the files' contents and their names below `root`. Nothing is read that the storage has a tag for."""
    with ThreadPoolExecutor(TRANSFERS) as threads:
        tags = threads.map(lambda file: files[file] or file.sha256(), files)
        lines = (f"{file.uri.removeprefix(root.uri)} {tag}\n" for file, tag in zip(files, tags, strict=True))
        return hashlib.sha256("".join(lines).encode(errors="surrogateescape")).hexdigest()


def fetch(folder: StoragePath, names: Iterable[str], scratch: Path) -> Path:
    """A folder on this machine that has these files. The processes of a pod share one copy."""
    if folder.local_path:
        return folder.local_path
    copy = scratch / hashlib.sha256(folder.uri.encode()).hexdigest()[:16]

    def download(name: str) -> None:
        if not (copy / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).download(partial := copy / f"{name}.partial")
            partial.rename(copy / name)

    copy.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{copy}.lock"), ThreadPoolExecutor(TRANSFERS) as threads:
        list(threads.map(download, names))
    return copy


def files_below(folder: Path) -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}


def upload_folder(source: Path, target: StoragePath) -> None:
    with ThreadPoolExecutor(TRANSFERS) as threads:
        list(threads.map(lambda file: (target / file[0]).upload(file[1]), files_below(source).items()))
