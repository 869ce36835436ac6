"""The job's config from the operator, as paths in this pod."""

import os
from pathlib import Path
from typing import Self

from finetune_api.locations import UPLOAD_SCHEME, path_in_pod
from finetune_api.protocol import JOB_CONFIG_VARIABLE, SIGNAL_FOLDER, UPLOADS_FOLDER, JobConfig
from finetune_runtime.driver.attempt import RunContext
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import StoragePath, storage_path
from finetune_runtime.utils.stop_signal import StopSignal

SCRATCH = Path("/tmp/finetune")  # it goes with the pod


class PodContext(JobConfig):
    @classmethod
    def read(cls) -> Self:
        SCRATCH.mkdir(exist_ok=True)
        return cls.model_validate_json(os.environ[JOB_CONFIG_VARIABLE])

    @property
    def run(self) -> RunContext:
        resumed = RunFolder(self.locate(self.resume_from)) if self.resume_from else None
        folder, stop_signal = RunFolder(self.locate(self.run_folder)), StopSignal(Path(SIGNAL_FOLDER))
        return RunContext(
            self.name,
            folder,
            stop_signal,
            self.spec.limits.stall_seconds,
            resumed,
            self.spec.limits.retries,
            self.created,
            self.cache_key,
        )

    def require_own_folder(self) -> None:
        """A script's is its own by the UID in its name."""
        if not self.spec.custom:
            self.run.folder.check_compatible(self.spec.built_in())

    def locate(self, location: str) -> StoragePath:
        if location.startswith(UPLOAD_SCHEME):
            return self.locate(self.run_folder) / UPLOADS_FOLDER / location.removeprefix(UPLOAD_SCHEME)
        return storage_path(path_in_pod(location))
