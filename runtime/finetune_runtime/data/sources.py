"""The files that a data field points at: one file, a folder, a pattern, a zip archive or a Hub split."""

import errno
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from finetune_api.reasons import Reason
from finetune_runtime.data import archives
from finetune_runtime.data.file import bad_data, outside_runs_and_models
from finetune_runtime.data.hub import files_of_split, names_a_split
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.storage.copies import checksum
from finetune_runtime.storage.errors import reading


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
    field: str
    path: StoragePath
    is_data: Callable[[str], bool]
    """Whether the job reads a file of that name."""
    scratch: Path

    @property
    def is_pattern(self) -> bool:
        return "*" in self.path.uri

    @cached_property
    def checksum(self) -> str:
        """Of the data alone, so that a manifest or a report beside it may change."""
        return self._checksum({file: tag for file, tag in self._stored.items() if self._counts(file)})

    @cached_property
    def checksum_of_all_files(self) -> str:
        """What the first release's run folders hold."""
        return self.checksum if all(map(self._counts, self._stored)) else self._checksum(self._stored)

    @cached_property
    def files(self) -> list[SourceFile]:
        """In the order of their names."""
        with reading(self.field, Reason.BAD_DATA):
            return [file for stored in self._stored for file in self._unpacked(stored)]

    @cached_property
    def _root(self) -> StoragePath:
        return storage_path(archives.split_address(self.path.uri)[0])

    @cached_property
    def _stored(self) -> dict[StoragePath, str | None]:
        with reading(self.field, Reason.BAD_DATA):
            return self._listed()

    def _listed(self) -> dict[StoragePath, str | None]:
        root = self._root
        if names_a_split(root.uri):
            return files_of_split(root.uri, self.split)
        if (path := root.local_path) and path.exists() and not (path.is_file() or path.is_dir()):
            raise bad_data(root.uri, "is a pipe or a device, which cannot be read twice. Save it as a file.")
        start = len(root.uri.partition("*")[0].rpartition("/")[0] if self.is_pattern else root.uri)
        files = root.files()
        visible = outside_runs_and_models(file.uri[start:] for file in files)
        if files := {file: tag for file, tag in files.items() if file.uri[start:] in visible}:
            return files
        raise FileNotFoundError(errno.ENOENT, "there is no such file, or none in it", self.path.uri)

    def _checksum(self, files: dict[StoragePath, str | None]) -> str:
        with reading(self.field, Reason.BAD_DATA):
            return checksum(files, self._root)

    def _counts(self, stored: StoragePath) -> bool:
        return self.is_data(stored.name) or self._is_unpacked(stored)

    def _is_unpacked(self, stored: StoragePath) -> bool:
        # One that merely lies in the folder is most often what the folder was unpacked from.
        return stored.name.lower().endswith(".zip") and (len(self._stored) == 1 or self.is_pattern)

    def _unpacked(self, stored: StoragePath) -> list[SourceFile]:
        if not self._is_unpacked(stored):
            return [SourceFile(stored, stored.uri)]
        folder, inner = Path(tempfile.mkdtemp(dir=self.scratch)), archives.split_address(self.path.uri)[1]
        with stored.as_local_file() as path:
            files = archives.unpack(path, stored.uri, inner, self.is_data, folder)
        return [
            SourceFile(storage_path(path or folder / name), f"{stored.uri}/{name}")
            for name, path in files.items()
        ]
