"""A folder that counts only once it is whole: its files come first, then a manifest that lists them."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from finetune_api.base import ApiModel
from finetune_api.result import Record
from finetune_runtime.run_folder.records import write_record
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.threads import in_parallel

MANIFEST_FILE = "manifest.json"
THREADS = 4  # one stream to a bucket is too slow for a spot node's 15 seconds, and each holds a file

Files = Iterable[tuple[str, bytes | Path]]


class FileEntry(ApiModel):
    size: int
    sha256: str
    tensors: list[str] | None = None
    """Those in a checkpoint's file, so that a rank need not fetch it to find out."""


class Manifest(Record):
    fingerprint: str
    """The run that the folder belongs to."""
    files: dict[str, FileEntry] = {}


def write_files(folder: StoragePath, files: Files) -> dict[str, FileEntry]:
    def write(file: tuple[str, bytes | Path]) -> tuple[str, FileEntry]:
        name, content = file
        heartbeat.beat(f"writing {folder / name}")
        if isinstance(content, Path):
            (folder / name).upload(content)
            return name, FileEntry(size=content.stat().st_size, sha256=storage_path(content).sha256())
        (folder / name).write(content)
        return name, FileEntry(size=len(content), sha256=hashlib.sha256(content).hexdigest())

    return dict(in_parallel(write, files, THREADS))


def commit(folder: StoragePath, manifest: Manifest) -> None:
    write_record(folder / MANIFEST_FILE, manifest)


def copy_committed(source: StoragePath, target: StoragePath, manifest: Manifest) -> None:
    def copy(name: str) -> None:
        with (source / name).as_local_file() as path:
            (target / name).upload(path)

    list(in_parallel(copy, manifest.files, THREADS))
    commit(target, manifest)


def find_corruption(folder: StoragePath, manifest: Manifest) -> str | None:
    def damage(name: str) -> str | None:
        try:
            is_whole = (folder / name).sha256() == manifest.files[name].sha256
        except FileNotFoundError:
            return f"{name} is missing"
        return None if is_whole else f"{name} has the wrong checksum"

    return next(filter(None, in_parallel(damage, manifest.files, THREADS)), None)


def delete_committed(folder: StoragePath) -> None:
    # What cannot go now, such as a file that NFS holds open, goes at the next pruning.
    with suppress(OSError):
        (folder / MANIFEST_FILE).remove()
        folder.remove()
