"""gs://, s3:// and hf://, through fsspec."""

import errno
import glob
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from finetune_runtime.storage.errors import CredentialsUnavailable, is_full
from finetune_runtime.storage.path import StoragePath
from finetune_runtime.utils import heartbeat

GOOGLE_KEY_VARIABLE = "GOOGLE_CREDENTIALS"

_LISTING_SECONDS = 1800  # the clients return millions of names in one call
_CONTENT_TAGS = ("ETag", "crc32c", "blob_id")  # of S3, Cloud Storage and the Hub
_DENIALS = ("NoCredentialsError", "PartialCredentialsError", "GatedRepoError")
_NOT_RENEWED = ("RefreshError", "CredentialRetrievalError", "TokenRetrievalError")
_EXPIRED = re.compile(r"\((ExpiredToken|TokenRefreshRequired)\)|Invalid Credentials, 401")
"""S3's codes, and what gcsfs makes of any failure to renew a token."""


class RemotePath(StoragePath):
    def read(self) -> bytes:
        with self._system() as system:
            return bytes(system.cat_file(self.uri))

    def write(self, content: bytes) -> None:
        with self._system() as system:
            system.pipe_file(self.uri, content)

    def download(self, target: Path) -> None:
        with self._system() as system:
            if self._protocol == "hf":  # given a callback, its client would make a request for every block
                system.info(self.uri)  # the stream would not say that the file is missing
                with system.open(self.uri, block_size=0) as reader, target.open("wb") as writer:
                    heartbeat.copy_stream(reader, writer, f"reading {self}")
            else:
                system.get_file(self.uri, str(target), callback=_beating(f"reading {self}"))
        target.stat()  # of a folder, nothing is fetched and nothing is said

    def upload(self, source: Path) -> None:
        with self._system() as system:
            system.put_file(str(source), self.uri, callback=_beating(f"writing {self}"))

    def iterdir(self) -> list[Self]:
        with suppress(FileNotFoundError), self._system() as system:
            found = {self._at(name) for name in system.ls(self.uri, detail=False)}
            return sorted(found - {self})
        return []

    def files(self) -> dict[Self, str | None]:
        heartbeat.beat(f"listing {self}", _LISTING_SECONDS)
        try:
            return self._tagged_files()
        finally:
            heartbeat.beat(f"listing {self}")

    def _tagged_files(self) -> dict[Self, str | None]:
        with suppress(FileNotFoundError), self._system() as system:
            if "*" in self.uri:
                found = system.glob("*".join(map(glob.escape, self.uri.split("*"))), detail=True)
            else:
                system.info(self.uri)  # unlike `find`, it tells a refusal from an empty folder
                found = system.find(self.uri, detail=True)
            return {
                self._at(name): next(filter(None, map(details.get, _CONTENT_TAGS)), None)
                for name, details in sorted(found.items())
                if details["type"] == "file" and not name.endswith("/")  # consoles make those for folders
            }
        return {}

    def remove(self) -> None:
        for file in self.files():
            with suppress(FileNotFoundError), self._system() as system:
                system.rm_file(file.uri)

    def try_writing(self) -> None:
        probe = self / f".probe-{uuid.uuid4().hex}"
        probe.write(b"")
        with (
            suppress(FileNotFoundError),
            self._system() as system,
        ):  # a client may repeat a delete that worked
            system.rm_file(probe.uri)

    @property
    def _protocol(self) -> str:
        return self.uri.partition("://")[0]

    def _at(self, name: str) -> Self:
        return type(self)(f"{self._protocol}://{name.rstrip('/')}")

    @contextmanager
    def _system(self) -> Iterator[Any]:
        """Each client has exceptions of its own, for the same few things."""
        try:
            yield _file_system(self._protocol)
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such bucket, folder or file", self.uri) from error
        except Exception as error:
            said = str(error).strip() or type(error).__name__
            if type(error).__name__ in _NOT_RENEWED or _EXPIRED.search(f"{error} {error.__cause__}"):
                raise CredentialsUnavailable(errno.EIO, said, self.uri) from error
            number = errno.ENOSPC if is_full(error) else errno.EACCES if _is_denial(error) else errno.EIO
            raise OSError(number, said, self.uri) from error


def _beating(doing: str) -> Any:
    from fsspec.callbacks import Callback

    return Callback(hooks={"heartbeat": lambda *_, **__: heartbeat.beat(doing)})


def _is_denial(error: Exception) -> bool:
    status = getattr(error, "code", None) or getattr(getattr(error, "response", None), "status_code", None)
    named = type(error).__name__ in _DENIALS or str(error).startswith("Forbidden")
    return isinstance(error, PermissionError) or named or status in (401, 403)


@cache
def _file_system(protocol: str) -> Any:
    import fsspec

    # Otherwise gcsfs asks a second API, which needs a permission of its own, what kind each bucket is.
    os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    options: dict[str, Any] = {}
    if protocol != "hf":
        options["use_listings_cache"] = False  # other processes write to the same folders
    if protocol == "gs" and (key := os.environ.get(GOOGLE_KEY_VARIABLE)):
        try:
            return fsspec.filesystem(protocol, token=dict(json.loads(key)), **options)
        except (ValueError, TypeError, KeyError):
            raise PermissionError(
                f"{GOOGLE_KEY_VARIABLE} does not hold a service account's JSON key"
            ) from None
    return fsspec.filesystem(protocol, **options)
