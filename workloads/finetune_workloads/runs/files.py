"""Writing and reading files without renames, which buckets do not have."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import ValidationError

from finetune_api.base import Model
from finetune_api.reasons import JobError, Reason

FORMAT_VERSION = 1


class Record(Model):
    """A JSON file in a run folder."""

    format_version: int = FORMAT_VERSION


R = TypeVar("R", bound=Record)


@contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_file(path: Path, content: bytes | memoryview) -> None:
    with _durable(path) as file:
        file.write(content)


def copy_file(source: Path, target: Path) -> None:
    with source.open("rb") as reader, _durable(target) as writer:
        shutil.copyfileobj(reader, writer)


def write_record(path: Path, record: Record) -> None:
    write_file(path, record.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")


def read_record(path: Path, kind: type[R]) -> R | None:
    """None for a file that is absent or half-written. Storage that cannot be read is an error."""
    try:
        content = path.read_bytes()
        version = Record.model_validate_json(content).format_version
        if version > FORMAT_VERSION:
            raise JobError(
                Reason.RUN_FOLDER_CONFLICT,
                f"{path} has format {version}, from a newer release. Upgrade finetune-operator.",
            )
        return kind.model_validate_json(content)
    except (FileNotFoundError, ValidationError):
        return None


def entries(folder: Path) -> list[Path]:
    """Unlike `glob`, this never takes an unreadable folder for an empty one."""
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def require_writable(folder: Path) -> None:
    """Tries a write where the folder is or would be made, and leaves nothing behind."""
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        if error.errno in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN):
            raise storage_error(error) from error
        raise JobError(
            Reason.OUTPUT_NOT_WRITABLE,
            f"output: cannot write to {folder}: {error.strerror}. Choose a folder that the job may write to.",
        ) from error


def storage_error(error: OSError) -> JobError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return JobError(Reason.STORAGE_FULL, f"The storage is full: {error}. Make room for the run folder.")
    return JobError(Reason.STORAGE_ERROR, f"The storage failed: {error}.")


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise storage_error(error) from error
