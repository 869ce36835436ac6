"""Runs a function on a group of Ray Train's workers."""

import os
import tempfile
import uuid
from collections.abc import Callable

import ray.train
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from finetune_runtime.workers.worker import Hardware

RAY_SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process that the stop signal does without
    "TRAIN_ENABLE_SHARE_CUDA_VISIBLE_DEVICES": "1",  # NCCL must see the node's other GPUs
}


def on_ray_train(work: Callable[[int], None], hardware: Hardware) -> None:
    os.environ.update(RAY_SETTINGS)
    # TorchTrainer would load torch in the controller, and open its store on every interface.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        DataParallelTrainer(
            lambda: work(ray.train.get_context().get_world_rank()),
            scaling_config=ScalingConfig(num_workers=hardware.processes, use_gpu=hardware.uses_gpus),
            run_config=RunConfig(  # type: ignore[arg-type]
                name=f"train-{uuid.uuid4().hex[:8]}",
                storage_path=scratch,  # need not be shared: no checkpoint goes through Ray
                # Restarts are the run folder's to decide.
                failure_config=FailureConfig(max_failures=0, max_preemption_failures=0),
            ),
        ).fit()
