"""Runs a function on a group of Ray Train's workers."""

import os
import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import ray.train
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from finetune_runtime.workers.worker import Hardware


class _LeanTrainer(DataParallelTrainer):
    """Without two helper processes, which each take over a second of a core to start. No rows come from
    Ray Data, and no placement group needs cleaning up after a job that ends with its controller."""

    def _create_default_callbacks(self) -> list[Any]:
        unused = ("DatasetsCallback", "PlacementGroupCleanerCallback")
        return [each for each in super()._create_default_callbacks() if type(each).__name__ not in unused]


def on_ray_train(work: Callable[[int], None], hardware: Hardware, is_trial: bool = False) -> None:
    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.25"
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # a process that the notice does without
    os.environ["TRAIN_ENABLE_SHARE_CUDA_VISIBLE_DEVICES"] = "1"  # NCCL must see the node's other GPUs
    # TorchTrainer would load torch in the controller, and open its store on every interface.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        (DataParallelTrainer if is_trial else _LeanTrainer)(
            lambda: work(ray.train.get_context().get_world_rank()),
            scaling_config=ScalingConfig(num_workers=hardware.processes, use_gpu=hardware.uses_gpus),
            run_config=RunConfig(  # type: ignore[arg-type]
                name=f"train-{uuid.uuid4().hex[:8]}",
                storage_path=scratch,  # need not be shared: no checkpoint goes through Ray
                # Restarts are the run folder's to decide.
                failure_config=FailureConfig(max_failures=0, max_preemption_failures=0),
            ),
        ).fit()
