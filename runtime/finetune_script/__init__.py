"""What a script of `task: custom` can ask of its job. It needs only Python 3.9, and is in every job's pods.

Outside a job, `report` does nothing, nothing is ever due or evicted, and the rest raises an error.
"""

from __future__ import annotations

import fcntl
import math
import shutil
import threading
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from finetune_script._client import client, in_a_job

if TYPE_CHECKING:
    from ray.train import ScalingConfig

__all__ = [
    "checkpoint_due",
    "latest_checkpoint",
    "must_stop",
    "report",
    "run_folder",
    "save_checkpoint",
    "save_model",
    "scaling_config",
    "stop",
]


def run_folder() -> str:
    """A folder of the script's own that outlives the pods: a path, or an address in a bucket."""
    return str(client().job["output"])


def scaling_config() -> ScalingConfig:
    """A worker for each of the job's GPUs, or for each of its pods without any."""
    from ray.train import ScalingConfig

    job = client().job
    return ScalingConfig(num_workers=job["processes"], use_gpu=job["uses_gpus"], placement_strategy="SPREAD")


def report(
    step: int,
    total_steps: int | None = None,
    loss: float | None = None,
    metrics: dict[str, float] | None = None,
) -> None:
    """Shows in the job's status. Call it on one rank. Numbers that are not finite are left out."""
    if in_a_job():
        scores = {
            _as_text(name): float(value) for name, value in (metrics or {}).items() if math.isfinite(value)
        }
        shown = float(loss) if loss is not None and math.isfinite(loss) else None
        client().total_steps = int(total_steps) if total_steps else client().total_steps
        client().add_point({"step": int(step), "loss": shown, "validation": scores or None})
        if scores or step == client().total_steps:  # Ray ends a worker without a word
            client().flush()


def must_stop() -> bool:
    """Whether the job is being evicted. Ranks may hear at different steps, so they must agree on it.

    From the first call on, an eviction waits for `stop`, for up to spec.checkpoint.graceSeconds.
    """
    return in_a_job() and client().must_stop()


def stop() -> NoReturn:
    """Gives up the pods. Call it once the checkpoint is whole. The job runs the script again later."""
    client().flush()
    client().call("/stopped")
    while True:
        threading.Event().wait()


def checkpoint_due(step: int) -> bool:
    """Whether spec.checkpoint asks for a save now. Ranks must agree on this too."""
    return in_a_job() and client().checkpoint_due(step)


def save_checkpoint(folder: str | Path, step: int, whole: bool = True) -> None:
    """Copies a folder to the run folder. If several ranks have files, all but the last pass whole=False."""
    client().upload("/checkpoint/put", Path(folder), step=step)
    if whole:
        client().flush()
        client().call("/checkpoint/commit", step=step)
    client().note_save()


def latest_checkpoint() -> Path | None:
    """A copy of the newest complete checkpoint. A pod's processes share it, and it replaces older ones."""
    if not (in_a_job() and (files := client().call("/checkpoint/latest"))):
        return None
    copies = client().scratch / "checkpoints"
    folder: Path = copies / next(iter(files.values())).partition("/")[0]
    with (client().scratch / "checkpoints.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(copies, ignore_errors=True)
            for name, stored in files.items():
                client().download("/checkpoint/get", copies / "partial" / name, name=stored)
            (copies / "partial").rename(folder)
    return folder


def save_model(folder: str | Path) -> None:
    """Makes a folder's files the job's model, which `finetune download` fetches. Call it on one rank."""
    client().upload("/model/put", Path(folder))


def _as_text(name: object) -> str:
    return str(name).encode(errors="replace").decode()
