"""The files and folders that a spec points at, as this machine sees them."""

import errno
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from finetune_api.locations import claim_of
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import Spec
from finetune_workloads.runs.sealed import sha256_of

Locate = Callable[[str], Path]

_WEIGHT_FILES = (".safetensors", ".bin")
_USERS_MISTAKES = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG)


@dataclass(frozen=True)
class Inputs:
    spec: Spec
    locate: Locate

    @property
    def train(self) -> Path:
        return self.locate(self.spec.data.train)

    @property
    def validation(self) -> Path | None:
        return self.locate(self.spec.data.validation) if self.spec.data.validation else None

    def model_folder(self) -> Path | None:
        """None if the model's name is one on the Hub."""
        name = self.spec.model.name
        folder = self.locate(name)
        if folder.is_dir():
            return folder
        if claim_of(name) or name.startswith((".", "/", "~")):
            raise JobError(Reason.BAD_MODEL, f"spec.model.name: there is no folder {folder}. Check the path.")
        return None

    @cached_property
    def checksums(self) -> dict[str, str]:
        """What each field points at now, to tell a run's own data from other data of the same name."""
        found = {}
        for field, path in (("data.train", self.train), ("data.validation", self.validation)):
            if path:
                found[field] = _checksum(path, field, Reason.BAD_DATA)
        if folder := self.model_folder():
            weights = sorted(path for path in folder.iterdir() if path.suffix in _WEIGHT_FILES)
            if not weights:
                problem = f"{folder} holds no weights. Give a folder written by save_pretrained."
                raise JobError(Reason.BAD_MODEL, f"spec.model.name: {problem}")
            parts = [
                _checksum(path, "model.name", Reason.BAD_MODEL) for path in [folder / "config.json", *weights]
            ]
            found["model.name"] = hashlib.sha256("".join(parts).encode()).hexdigest()
        return found


def _checksum(path: Path, field: str, reason: Reason) -> str:
    try:
        return sha256_of(path)
    except OSError as error:
        if error.errno not in _USERS_MISTAKES:
            raise
        raise JobError(
            reason, f"spec.{field}: cannot read {path}: {error.strerror}. Check the path."
        ) from error
