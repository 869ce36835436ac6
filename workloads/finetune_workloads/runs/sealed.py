"""A folder that counts only once it is whole: its files come first, then a manifest that lists them."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from finetune_api.base import Model
from finetune_workloads.runs.files import Record, copy_file, write_file, write_record

MANIFEST_FILE = "manifest.json"

Files = Iterable[tuple[str, bytes | memoryview]]


class FileEntry(Model):
    size: int
    sha256: str


class Manifest(Record):
    fingerprint: str
    """The run that the folder belongs to."""
    files: dict[str, FileEntry] = {}


def seal(folder: Path, files: Files, manifest: Manifest) -> None:
    listed = {}
    for name, content in files:
        write_file(folder / name, content)
        listed[name] = FileEntry(size=len(content), sha256=hashlib.sha256(content).hexdigest())
    write_record(folder / MANIFEST_FILE, manifest.replace(files=listed))


def copy_sealed(source: Path, target: Path, manifest: Manifest) -> None:
    for name in manifest.files:
        copy_file(source / name, target / name)
    write_record(target / MANIFEST_FILE, manifest)


def find_damage(folder: Path, manifest: Manifest) -> str | None:
    for name, entry in manifest.files.items():
        try:
            if (folder / name).stat().st_size != entry.size:
                return f"{name} has the wrong size"
            if sha256_of(folder / name) != entry.sha256:
                return f"{name} has the wrong checksum"
        except FileNotFoundError:
            return f"{name} is missing"
    return None


def discard(folder: Path) -> None:
    # What cannot go now, such as a file that NFS holds open, goes at the next pruning.
    with suppress(OSError):
        (folder / MANIFEST_FILE).unlink(missing_ok=True)
        shutil.rmtree(folder)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
