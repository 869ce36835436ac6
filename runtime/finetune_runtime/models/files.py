"""Where a model or a tokenizer is. This loads no library, since the driver needs it at every start."""

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from finetune_api.locations import is_address
from finetune_api.reasons import JobError, Reason
from finetune_runtime.storage import StoragePath
from finetune_runtime.storage.copies import checksum, fetch
from finetune_runtime.storage.errors import reading

_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # the first kind that is there
_CONFIG_SUFFIXES = (".json", ".txt", ".model", ".spm", ".codes", ".tiktoken", ".jinja", ".py")


@dataclass(frozen=True)
class ModelFiles:
    field: str
    name: str
    scratch: Path
    folder: StoragePath | None = None
    """None for a name on the Hub."""
    config_files: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    checksum: str | None = None

    def local(self, with_weights: bool) -> str | Path:
        """What to give `from_pretrained`."""
        if self.folder is None:
            return self.name
        return fetch(self.folder, self.config_files + (self.weights if with_weights else ()), self.scratch)

    def unusable(self, problem: str) -> JobError:
        return JobError(Reason.BAD_MODEL, f"{self.field}: {self.folder or self.name} {problem}")


def find_model(field: str, name: str, folder: StoragePath, scratch: Path, needs_weights: bool) -> ModelFiles:
    """`folder` is where the name leads if it is not one on the Hub."""
    with reading(field, Reason.BAD_MODEL):
        names = (
            [entry.name for entry in folder.iterdir()]
            if not folder.local_path or folder.local_path.is_dir()
            else []
        )
        if not names:
            if is_address(name) or name.startswith((".", "/", "~")):
                raise JobError(
                    Reason.BAD_MODEL, f"{field}: there is no folder {folder}, or it is empty. Check the path."
                )
            return ModelFiles(field, name, scratch)
        kinds = (tuple(file for file in names if fnmatch(file, kind)) for kind in _WEIGHTS)
        weights = next(filter(None, kinds), ()) if needs_weights else ()
        if needs_weights and not weights and "adapter_config.json" in names:
            remedy = "Name the model that it was merged into, which a run has in model/."
            raise JobError(Reason.BAD_MODEL, f"{field}: {folder} is an adapter, not a whole model. {remedy}")
        if needs_weights and not weights:
            problem = f"{folder} holds no weights. Give a folder written by save_pretrained."
            raise JobError(Reason.BAD_MODEL, f"{field}: {problem}")
        config_files = tuple(file for file in names if file.endswith(_CONFIG_SUFFIXES))
        files = {
            file: tag for each in config_files + weights for file, tag in (folder / each).files().items()
        }
        return ModelFiles(field, name, scratch, folder, config_files, weights, checksum(files, folder))
