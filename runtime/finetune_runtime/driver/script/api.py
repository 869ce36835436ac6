"""Answers `finetune_script`, from whichever pod it calls: takes progress, and keeps checkpoints."""

import logging
import threading
import time
from collections import defaultdict
from math import ceil
from typing import Any

from finetune_api.base import ApiModel, now
from finetune_api.reasons import Reason
from finetune_api.status import Progress, SavedCheckpoint
from finetune_runtime.driver.attempt import RunContext
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.reporting.trackers.group import Trackers
from finetune_runtime.run_folder.checkpoints import Checkpoint, Checkpoints, checkpoint_name
from finetune_runtime.run_folder.manifest import FileEntry, commit, write_files
from finetune_runtime.run_folder.metrics import MAX_POINTS, MetricPoint, curve_of, read_history
from finetune_runtime.utils.http_server import Request, Route
from finetune_runtime.utils.pace import Pace

log = logging.getLogger(__name__)


class _Heartbeat(ApiModel):
    sender: str
    points: dict[int, MetricPoint]
    """By the sender's own count. It sends each until it has had an answer."""
    total_steps: int | None
    handles_stop: bool
    signalled: bool


class ScriptApi:
    def __init__(
        self, run: RunContext, recorder: AttemptRecorder, checkpoints: Checkpoints, keep: int
    ) -> None:
        self._run, self._recorder, self._checkpoints, self._keep = run, recorder, checkpoints, keep
        self._lock = threading.Lock()
        self._uploaded: dict[str, dict[str, FileEntry]] = defaultdict(dict)
        self._earlier = read_history(run.folder.history())
        self._latest = self.resumed = checkpoints.latest()
        self._pace, self._taken = Pace(), dict[str, int]()
        self._last_loss_step = 0
        self.trackers = Trackers(run.folder)
        self.progress: Progress | None = None
        self.reported_at: float | None = None
        self.handles_stop = self.has_acknowledged_stop = self.has_stopped = self.is_over = False
        if self.resumed:
            self._begin_at(self.resumed.step)

    @property
    def routes(self) -> dict[str, Route]:
        return {
            "/heartbeat": self._take_heartbeat,
            "/acknowledge-stop": lambda _: setattr(self, "has_acknowledged_stop", True),
            "/stopped": lambda _: setattr(self, "has_stopped", True),
            "/checkpoint/put": self._put_checkpoint_file,
            "/checkpoint/commit": self._commit,
            "/checkpoint/latest": self._describe_latest,
            "/checkpoint/get": lambda request: self._checkpoints.path / request.name,
            "/model/put": self._put_model_file,
        }

    @property
    def metrics(self) -> dict[str, float]:
        """The last value of each."""
        return {
            name: value for point in self.trackers.points for name, value in (point.validation or {}).items()
        }

    def _take_heartbeat(self, request: Request) -> dict[str, bool]:
        heartbeat = _Heartbeat.model_validate_json(request.body.read_bytes())
        self.handles_stop |= heartbeat.handles_stop
        if heartbeat.signalled:
            self._run.stop_signal.set()
        with self._lock:
            taken = self._taken.get(heartbeat.sender, 0)
            new = [point for number, point in heartbeat.points.items() if number > taken]
            if new and not self.is_over:
                self._taken[heartbeat.sender] = max(heartbeat.points)
                self._advance(new, heartbeat.total_steps)
        return {"stop": self._run.stop_signal.is_set(), "over": self.is_over}

    def _begin_at(self, step: int) -> None:
        self.trackers.add([point for point in self._earlier if point.step <= step])
        self._last_loss_step = max((p.step for p in self.trackers.points if p.loss is not None), default=0)
        self.progress = Progress(step=step, summary=str(step))
        self._recorder.advance(Reason.TRAINING, self.progress)

    def _advance(self, points: list[MetricPoint], total: int | None) -> None:
        if not self.progress:
            self._begin_at(max(0, points[0].step - 1))
        assert self.progress
        step, total = max(self.progress.step, points[-1].step), total or self.progress.total_steps
        history = self.trackers.points
        for point in points:  # thinned, so that a long job's history stays small
            is_due = point.step - self._last_loss_step >= ceil((total or point.step) / MAX_POINTS)
            if point.validation or (is_due and point.loss is not None):
                history.append(point)
                if point.loss is not None:
                    self._last_loss_step = point.step
        self.reported_at = time.monotonic()
        loss = next((point.loss for point in reversed(points) if point.loss is not None), self.progress.loss)
        self.progress = Progress(
            step=step,
            total_steps=total,
            loss=loss and round(loss, 4),
            curve=curve_of(history),
            seconds_left=self._pace.seconds_left(step, total),
            summary=f"{step}/{total}" if total else str(step),
        )
        self._recorder.advance(Reason.TRAINING, self.progress)

    def _put_checkpoint_file(self, request: Request) -> None:
        name = self._name_of(request)
        written = write_files(self._checkpoints.path / name, [(f"files/{request.name}", request.body)])
        with self._lock:
            self._uploaded[name].update(written)

    def _commit(self, request: Request) -> None:
        name, step = self._name_of(request), int(request.query["step"])
        if not (files := self._uploaded.pop(name, None)):
            raise ValueError("the checkpoint has no files")
        checkpoint = Checkpoint(
            fingerprint=self._checkpoints.fingerprint, name=name, step=step, time=now(), files=files
        )
        commit(self._checkpoints.path / name, checkpoint)
        self._latest = checkpoint
        self._run.folder.prune(
            self._checkpoints, checkpoint, self._keep, self._recorder.attempt.number, self.resumed
        )
        log.info("Saved step %d.", step)
        self._recorder.saved(SavedCheckpoint(step=step, time=checkpoint.time))

    def _describe_latest(self, _: Request) -> dict[str, Any] | None:
        latest = self._latest
        return (
            {name.removeprefix("files/"): f"{latest.name}/{name}" for name in latest.files}
            if latest
            else None
        )

    def _put_model_file(self, request: Request) -> None:
        (self._run.folder.model / request.name).upload(request.body)

    def _name_of(self, request: Request) -> str:
        if self.is_over:
            raise ValueError("the attempt is over")
        return checkpoint_name(int(request.query["step"]), self._recorder.attempt.number)
