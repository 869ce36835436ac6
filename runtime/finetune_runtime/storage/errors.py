"""Storage's failures in the user's terms: which are mistakes, and which may pass."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from finetune_api.reasons import JobError, Reason
from finetune_runtime.storage.path import StoragePath

_MISTAKES = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP)
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN)


class CredentialsUnavailable(OSError):
    """They have expired, and no new ones could be had. Unlike a refusal, that may pass."""


def is_full(error: BaseException) -> bool:
    """Libraries in Rust give only the system's words."""
    is_numbered = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_numbered or os.strerror(errno.ENOSPC) in str(error)


def storage_error(error: BaseException) -> JobError:
    if is_full(error):
        remedy = "Make room for the run folder. A pod's own files, in /tmp, need a larger spec.compute.disk."
        return JobError(Reason.STORAGE_FULL, f"The storage is full: {error}. {remedy}")
    if isinstance(error, CredentialsUnavailable):
        message = f"The credentials for {error.filename} cannot be renewed: {error.strerror}."
        return JobError(Reason.CREDENTIALS_UNAVAILABLE, message)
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
        if error.errno in _PASSING or is_full(error):
            raise storage_error(error) from error
        raise JobError(
            Reason.OUTPUT_NOT_WRITABLE,
            f"output: cannot write to {folder}: {error.strerror}. Choose a folder that the job may write to.",
        ) from error
