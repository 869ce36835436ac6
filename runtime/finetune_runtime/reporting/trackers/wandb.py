"""One run of Weights & Biases for all attempts, by its id."""

import os
import tempfile
from typing import Any

from finetune_api.spec import Wandb
from finetune_runtime.reporting.trackers.base import RunInfo, State
from finetune_runtime.run_folder.metrics import MetricPoint


class WandbRun:
    def __init__(self, settings: Wandb, run_info: RunInfo) -> None:
        self._settings, self._run_info = settings, run_info
        self._run: Any = None
        self._sent = self._first_step = 0

    def record(self, points: list[MetricPoint], state: State) -> None:
        """Once a run is open, the library keeps what it cannot send, and tries again."""
        if self._run is None:
            self._run = self._open()
            self._first_step = self._run.step  # of a resumed run, the next after those that it has
        run = self._run
        for point in points[self._sent :]:
            if point.step >= self._first_step:
                run.log(point.scalars(), step=point.step)
        self._sent = len(points)
        if state == "interrupted":
            run.mark_preempting()
        if state != "running":
            run.finish(exit_code=int(state != "finished"))

    def _open(self) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        return wandb.init(
            project=self._settings.project,
            entity=self._settings.entity,
            id=self._run_info.key,
            name=self._run_info.name,
            group=self._run_info.group,
            config=self._run_info.settings,
            dir=os.environ.get("WANDB_DIR", tempfile.gettempdir()),
            resume="allow",
            reinit="create_new",  # a sweep has several at once
            settings=wandb.Settings(silent=True, console="off", x_disable_meta=True, x_disable_stats=True),
        )
