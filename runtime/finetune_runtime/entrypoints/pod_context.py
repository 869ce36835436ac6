"""The operator's assignment, as paths in this pod."""

import os
from pathlib import Path
from typing import Self

from finetune_api.locations import UPLOAD_SCHEME, path_in_pod
from finetune_api.protocol import ASSIGNMENT_VARIABLE, NOTICE_FOLDER, UPLOADS_FOLDER, Assignment
from finetune_runtime.driver.attempt import Run
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import Place, place_at
from finetune_runtime.utils.stop_signal import Notice

SCRATCH = Path("/tmp/finetune")  # it goes with the pod


class Assigned(Assignment):
    @classmethod
    def read(cls) -> Self:
        SCRATCH.mkdir(exist_ok=True)
        return cls.model_validate_json(os.environ[ASSIGNMENT_VARIABLE])

    @property
    def run(self) -> Run:
        resumed = RunFolder(self.locate(self.resume_from)) if self.resume_from else None
        folder, notice = RunFolder(self.locate(self.run_folder)), Notice(Path(NOTICE_FOLDER))
        return Run(self.name, folder, notice, resumed, self.spec.limits.retries, self.created, self.cache_key)

    def require_own_folder(self) -> None:
        """A script's is its own by the UID in its name."""
        if not self.spec.custom:
            self.run.folder.require_same(self.spec.built_in())

    def locate(self, location: str) -> Place:
        if location.startswith(UPLOAD_SCHEME):
            return self.locate(self.run_folder) / UPLOADS_FOLDER / location.removeprefix(UPLOAD_SCHEME)
        return place_at(path_in_pod(location))
