"""A path on this machine, or on a volume that is mounted on it."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Self

from finetune_runtime.storage.path import StoragePath
from finetune_runtime.utils import heartbeat


class LocalPath(StoragePath):
    @property
    def local_path(self) -> Path | None:
        return self._path

    @property
    def _path(self) -> Path:
        return Path(self.uri)

    def read(self) -> bytes:
        return self._path.read_bytes()

    def write(self, content: bytes) -> None:
        with self._durable() as file:
            file.write(content)

    def download(self, target: Path) -> None:
        with self._path.open("rb") as reader, target.open("wb") as writer:
            heartbeat.copy_stream(reader, writer, f"reading {self}")

    def upload(self, source: Path) -> None:
        heartbeat.beat(f"writing {self}")
        with source.open("rb") as reader, self._durable() as writer:
            heartbeat.copy_stream(reader, writer, f"writing {self}")

    def iterdir(self) -> list[Self]:
        try:
            return sorted(self / path.name for path in self._path.iterdir())
        except FileNotFoundError:
            return []

    def files(self) -> dict[Self, str | None]:
        heartbeat.beat(f"listing {self}")
        return {type(self)(path): None for path in sorted(self._paths())}

    def remove(self) -> None:
        if self._path.is_dir():
            shutil.rmtree(self._path)
        else:
            self._path.unlink(missing_ok=True)

    def try_writing(self) -> None:
        nearest = next(path for path in (self._path, *self._path.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()

    def _paths(self) -> Iterator[str]:
        if self._path.is_dir():
            for folder, _, names in os.walk(self._path, onerror=_raise, followlinks=True):
                heartbeat.beat(f"listing {self}")
                yield from (f"{folder}/{name}" for name in names if not Path(folder, name).is_fifo())
        elif self._path.exists():
            yield self.uri
        elif "*" in self.uri:
            pattern = "*".join(map(glob.escape, self.uri.split("*")))
            for path in glob.iglob(pattern, recursive=True):  # noqa: PTH207
                heartbeat.beat(f"listing {self}")
                if Path(path).is_file():
                    yield path

    @contextmanager
    def _durable(self) -> Iterator[BinaryIO]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


class MountedBucketPath(LocalPath):
    """Used as a bucket is, by whole files. Cloud Storage FUSE uploads a file only when it is closed, and
    makes a request of each read from a mapped one."""

    @property
    def local_path(self) -> None:
        return None


def _raise(error: OSError) -> None:
    raise error
