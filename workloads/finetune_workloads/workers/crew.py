"""Starts an attempt's workers through Ray Train, and keeps track of who they are."""

import logging
import os
import tempfile
from functools import partial

import ray
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from finetune_api.pod import RAY_OUT_OF_MEMORY
from finetune_api.reasons import Reason
from finetune_workloads.events import Ended, Notify, Plan
from finetune_workloads.notice import Notice
from finetune_workloads.workers.channel import DriverEnd
from finetune_workloads.workers.worker import Hardware, work

log = logging.getLogger(__name__)


class Crew:
    def __init__(self, hardware: Hardware, notice: Notice, notify: Notify) -> None:
        self._hardware, self._notice, self._notify = hardware, notice, notify
        self.channel = DriverEnd(ray.util.get_node_ip_address(), hardware.processes, notify)

    def train(self, plan: Plan) -> None:
        """Blocks until the workers are gone. What they achieve arrives as events."""
        os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.25"
        os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # a process that the notice does without
        os.environ["TRAIN_ENABLE_SHARE_CUDA_VISIBLE_DEVICES"] = "1"  # NCCL must see the node's other GPUs
        # TorchTrainer would load torch in the controller, and open its store on every interface.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            trainer = DataParallelTrainer(
                partial(work, plan, self._hardware, self.channel.address, self._notice),
                scaling_config=ScalingConfig(
                    num_workers=self._hardware.processes, use_gpu=self._hardware.uses_gpus
                ),
                run_config=RunConfig(  # type: ignore[arg-type]
                    name="train",
                    storage_path=scratch,  # need not be shared: no checkpoint goes through Ray
                    # Restarts are the run folder's to decide.
                    failure_config=FailureConfig(max_failures=0, max_preemption_failures=0),
                ),
            )
            try:
                trainer.fit()
            except Exception as error:
                self._notify(_explain(error))


def _explain(error: Exception) -> Ended:
    log.debug("Ray Train ended with an error.", exc_info=error)
    if RAY_OUT_OF_MEMORY in str(error):
        message = "A worker was killed because its pod ran out of memory. Raise spec.compute.memory."
        return Ended(reason=Reason.OUT_OF_MEMORY, message=message)
    lines = [line for line in str(error).splitlines() if line.strip()]
    return Ended(
        reason=Reason.WORKER_LOST, message=f"Ray Train lost its workers: {lines[-1] if lines else error!r}"
    )
