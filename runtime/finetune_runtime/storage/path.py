"""What any storage can do. There is no rename and no append, because buckets have neither."""

import hashlib
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from finetune_runtime.utils import heartbeat


@dataclass(frozen=True, order=True)
class StoragePath(ABC):
    """A file or a folder, which need not exist. Every failure is an OSError, and none passes for absence."""

    uri: str

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.uri.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.uri.rpartition("/")[0] or "/")

    @property
    def local_path(self) -> Path | None:
        """Where it is on this machine, if it is."""
        return None

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def write(self, content: bytes) -> None: ...

    @abstractmethod
    def download(self, target: Path) -> None: ...

    @abstractmethod
    def upload(self, source: Path) -> None: ...

    @abstractmethod
    def iterdir(self) -> list[Self]:
        """A folder's own files and folders, by name. A folder that does not exist has none."""

    @abstractmethod
    def files(self) -> dict[Self, str | None]:
        """The file itself, all files below the folder, or the files that the pattern matches.

        Each comes with the tag that the storage has for its contents, if it has one.
        """

    @abstractmethod
    def remove(self) -> None:
        """Removes a file or a whole folder, if it is there."""

    @abstractmethod
    def try_writing(self) -> None:
        """Writes where the folder is or would be made, and leaves nothing behind."""

    @contextmanager
    def as_local_file(self) -> Iterator[Path]:
        """The file itself, or a copy that lasts as long as the block."""
        heartbeat.beat(f"reading {self}")
        if self.local_path:
            yield self.local_path
            return
        with tempfile.TemporaryDirectory(prefix="finetune-") as scratch:
            self.download(Path(scratch) / "copy")
            yield Path(scratch) / "copy"

    def sha256(self) -> str:
        with self.as_local_file() as path, path.open("rb") as file:
            digest = hashlib.sha256()
            while chunk := file.read(heartbeat.CHUNK_BYTES):
                heartbeat.beat(f"reading {self}")
                digest.update(chunk)
            return digest.hexdigest()
