"""Feeds each tracker from a thread of its own, so that none can delay or end training."""

import hashlib
import logging
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from finetune_api.base import Json
from finetune_api.reasons import RETRYABLE, Reason
from finetune_api.spec import BuiltInSpec
from finetune_runtime.reporting.trackers.base import RunInfo, State, Tracker
from finetune_runtime.reporting.trackers.files import HistoryFile, TensorBoard
from finetune_runtime.reporting.trackers.mlflow import MlflowRun
from finetune_runtime.reporting.trackers.wandb import WandbRun
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.metrics import MetricPoint
from finetune_runtime.utils.threads import in_background

log = logging.getLogger(__name__)

RECORD_SECONDS = 10
_PATIENCE_SECONDS = 20
_PATIENCE_WHEN_EVICTED_SECONDS = 0.5  # the next attempt sends what is left


class Trackers:
    def __init__(self, folder: RunFolder, trial: int | None = None, **services: Tracker) -> None:
        self.points: list[MetricPoint] = []
        self._state: State = "running"
        self._closing = threading.Event()
        files = {
            "metrics.jsonl": HistoryFile(folder.history(trial)),
            "TensorBoard": TensorBoard(folder.tensorboard(trial)),
        }
        self._threads = [in_background(self._feed, *named) for named in (files | services).items()]

    def add(self, points: list[MetricPoint]) -> None:
        self.points += points

    def close(self, reason: Reason) -> None:
        evicted = reason == Reason.STOPPED
        self._state = (
            "finished"
            if reason == Reason.COMPLETED
            else "interrupted"
            if evicted or reason in RETRYABLE
            else "failed"
        )
        self._closing.set()
        deadline = time.monotonic() + (_PATIENCE_WHEN_EVICTED_SECONDS if evicted else _PATIENCE_SECONDS)
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _feed(self, name: str, tracker: Tracker) -> None:
        recorded, failing, state = 0, False, self._state
        while state == "running":
            self._closing.wait(RECORD_SECONDS)
            state, points = self._state, list(self.points)
            if not points or (len(points) == recorded and state == "running"):
                continue
            try:
                tracker.record(points, state)
                recorded, failing = len(points), False
            except Exception as error:
                if not failing:
                    log.warning("%s is behind, and training goes on: %.300s", name, error)
                failing = True


def trackers_for(
    folder: RunFolder, spec: BuiltInSpec, name: str, began: datetime, trial: int | None = None
) -> Trackers:
    run_info = RunInfo(
        key=hashlib.sha256(f"{folder.path} {began} {trial}".encode()).hexdigest()[:24],
        name=f"{name}-{trial}" if trial else name,
        group=name if trial else None,
        settings=dict(_flattened(spec.recipe())) | {"training.learningRate": spec.learning_rate},
    )
    services: dict[str, Tracker] = {}
    if spec.tracking and spec.tracking.mlflow:
        services["MLflow"] = MlflowRun(spec.tracking.mlflow, run_info)
    if spec.tracking and spec.tracking.wandb:
        services["Weights & Biases"] = WandbRun(spec.tracking.wandb, run_info)
    return Trackers(folder, trial, **services)


def _flattened(section: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value
