"""A sweep: trials of one job, on one encoding of its rows."""

from finetune_runtime.driver.attempt import Work
from finetune_runtime.driver.single import Means, Training


def work_for(means: Means) -> Work:
    """On Ray, to which it needs a connection."""
    if not means.inputs.spec.sweep:
        from finetune_runtime.workers.ray_train import on_ray_train

        return Training(means, on_ray_train)
    from finetune_runtime.driver.sweep.runner import Sweeping  # loads Ray Tune

    return Sweeping(means)
