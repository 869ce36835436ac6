"""The files that a data field points at: one file, a folder, a pattern, a zip archive or a Hub split."""

import errno
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from finetune_api.reasons import Reason
from finetune_runtime.data.file import bad_data
from finetune_runtime.data.hub import files_of_split, names_a_split
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.storage.copies import checksum
from finetune_runtime.storage.errors import reading
from finetune_runtime.utils import heartbeat


@dataclass
class SourceFile:
    path: StoragePath
    shown: str
    """The name that the user knows it by."""

    def __post_init__(self) -> None:
        self.shown = self.shown.encode(errors="replace").decode()  # a file's name may be any bytes


@dataclass(frozen=True)
class Source:
    split: str
    """`train` or `validation`."""
    path: StoragePath
    scratch: Path

    @property
    def field(self) -> str:
        return f"spec.data.{self.split}"

    @property
    def is_pattern(self) -> bool:
        return "*" in self.path.uri

    @cached_property
    def checksum(self) -> str:
        with reading(self.field, Reason.BAD_DATA):
            return checksum(self._stored, self.path)

    @cached_property
    def files(self) -> list[SourceFile]:
        """In the order of their names."""
        with reading(self.field, Reason.BAD_DATA):
            return [file for stored in self._stored for file in self._unpacked(stored)]

    @cached_property
    def _stored(self) -> dict[StoragePath, str | None]:
        if names_a_split(self.path.uri):
            return files_of_split(self.path.uri, self.split)
        if files := _visible(self.path):
            return files
        raise FileNotFoundError(errno.ENOENT, "there is no such file, or none in it", self.path.uri)

    def _unpacked(self, stored: StoragePath) -> list[SourceFile]:
        # One that merely lies in the folder is most often what the folder was unpacked from.
        if not stored.name.lower().endswith(".zip") or (len(self._stored) > 1 and not self.is_pattern):
            return [SourceFile(stored, stored.uri)]
        folder = tempfile.mkdtemp(dir=self.scratch)
        try:
            with stored.as_local_file() as path, zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    heartbeat.beat(f"unpacking {stored}")
                    archive.extract(member, folder)
        except (zipfile.BadZipFile, RuntimeError, EOFError) as error:
            raise bad_data(stored.uri, f"not a readable zip archive: {error}.") from error
        return [
            SourceFile(file, stored.uri + file.uri.removeprefix(folder))
            for file in _visible(storage_path(folder))
        ]


def _visible(root: StoragePath) -> dict[StoragePath, str | None]:
    """Without what editors and file managers leave behind."""
    start = len(root.uri.partition("*")[0].rpartition("/")[0] if "*" in root.uri else root.uri)
    return {
        file: tag
        for file, tag in root.files().items()
        if not any(part.startswith((".", "~$", "__MACOSX")) for part in file.uri[start:].split("/"))
    }
