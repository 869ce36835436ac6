"""Storage's failures in the user's terms: which are mistakes, and which may pass."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from finetune_api.reasons import JobError, Reason
from finetune_runtime.storage.path import StoragePath

_MISTAKES = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP)
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN)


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


@contextmanager
def reading(field: str, reason: Reason) -> Iterator[None]:
    """For what a field of the spec points at."""
    try:
        yield
    except OSError as error:
        if error.errno not in _MISTAKES:
            raise
        remedy = "Check the job's credentials." if error.errno == errno.EACCES else "Check the path."
        raise JobError(
            reason, f"{field}: cannot read {error.filename}: {error.strerror}. {remedy}"
        ) from error


def require_writable(folder: StoragePath) -> None:
    try:
        folder.try_writing()
    except OSError as error:
        if error.errno in _PASSING:
            raise storage_error(error) from error
        raise JobError(
            Reason.OUTPUT_NOT_WRITABLE,
            f"output: cannot write to {folder}: {error.strerror}. Choose a folder that the job may write to.",
        ) from error
