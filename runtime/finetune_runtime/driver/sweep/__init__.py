"""A sweep: trials of one job, on one encoding of its rows."""

from finetune_runtime.driver.attempt import Runner
from finetune_runtime.driver.single import BuiltInJob, SingleRunner


def runner_for(job: BuiltInJob) -> Runner:
    """On Ray, to which it needs a connection."""
    if not job.inputs.spec.sweep:
        from finetune_runtime.workers.ray_train import on_ray_train

        return SingleRunner(job, on_ray_train)
    from finetune_runtime.driver.sweep.runner import SweepRunner  # loads Ray Tune

    return SweepRunner(job)
