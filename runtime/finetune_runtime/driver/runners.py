"""Chooses the runner of a built-in task that has a connection to Ray."""

from finetune_runtime.driver.attempt import Runner
from finetune_runtime.driver.single import BuiltInJob, SingleRunner
from finetune_runtime.driver.sweep.runner import SweepRunner
from finetune_runtime.workers.ray_actor import ReusedActor
from finetune_runtime.workers.ray_train import on_ray_train


def runner_for(job: BuiltInJob) -> Runner:
    if not job.inputs.spec.sweep:
        return SingleRunner(job, on_ray_train)
    return SweepRunner(
        job, lambda hardware: ReusedActor().launch if hardware.processes == 1 else on_ray_train
    )
