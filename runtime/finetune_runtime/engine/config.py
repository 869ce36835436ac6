"""What the driver gives the workers at the start."""

from dataclasses import dataclass, field

from finetune_api.spec import BuiltInSpec
from finetune_runtime.models.files import ModelFiles
from finetune_runtime.run_folder.checkpoints import Checkpoint, Checkpoints
from finetune_runtime.run_folder.dataset import DatasetManifest
from finetune_runtime.run_folder.execution import ExecutionRecord
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import StoragePath


@dataclass(frozen=True)
class TrainConfig:
    spec: BuiltInSpec
    attempt: int
    run_folder: StoragePath
    model: ModelFiles
    rows_folder: StoragePath
    encoded: DatasetManifest
    checkpoint: Checkpoint | None
    trial: int | None = None
    asks_pruner: bool = False
    """Whether to ask the driver after each validation if training may go on."""
    exports: bool = True
    execution_record: ExecutionRecord = field(default_factory=ExecutionRecord)
    cache_key: str | None = None
    host_memory: int | None = None
    """The bytes that each worker may use."""

    @property
    def execution_file(self) -> StoragePath:
        return RunFolder(self.run_folder).execution(self.trial)

    @property
    def memory_file(self) -> StoragePath:
        return RunFolder(self.run_folder).memory(self.trial)

    @property
    def compile_cache(self) -> StoragePath:
        return RunFolder(self.run_folder).compile_cache(self.trial)

    @property
    def checkpoints(self) -> Checkpoints:
        return RunFolder(self.run_folder).checkpoints(self.encoded.fingerprint, self.trial)
