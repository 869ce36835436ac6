"""The trackers that write to the run folder."""

import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from finetune_runtime.reporting.trackers.base import State
from finetune_runtime.run_folder.metrics import MetricPoint, write_history
from finetune_runtime.storage import StoragePath


@dataclass
class HistoryFile:
    file: StoragePath

    def record(self, points: list[MetricPoint], state: State) -> None:
        write_history(self.file, points)


@dataclass
class TensorBoard:
    """One file that is written anew, so a step that was taken twice shows once."""

    folder: StoragePath
    _times: list[float] = field(default_factory=list)

    def record(self, points: list[MetricPoint], state: State) -> None:
        from tensorboardX import SummaryWriter

        self._times += [time.time()] * (len(points) - len(self._times))
        with tempfile.TemporaryDirectory() as scratch:
            with SummaryWriter(scratch, max_queue=10_000) as writer:
                for point, seen_at in zip(points, self._times, strict=False):
                    for name, value in point.scalars().items():
                        writer.add_scalar(name, value, point.step, seen_at)
            (written,) = Path(scratch).iterdir()
            (self.folder / "events.out.tfevents.finetune").upload(written)
