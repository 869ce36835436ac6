"""A sweep: trials of one job, on one encoding of its rows."""

from finetune_workloads.driver.attempt import Work
from finetune_workloads.driver.training import Means, Training


def work_for(means: Means) -> Work:
    if not means.inputs.spec.sweep:
        return Training(means)
    from finetune_workloads.sweep.sweeping import Sweeping  # loads Ray Tune

    return Sweeping(means)
