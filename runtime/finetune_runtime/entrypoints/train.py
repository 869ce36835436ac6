"""The entrypoint of a built-in task's RayJob: one attempt."""

import logging
import math
import os

import ray

from finetune_runtime.driver.attempt import Work
from finetune_runtime.driver.single import Means
from finetune_runtime.driver.sweep import work_for
from finetune_runtime.entrypoints.pod import take_turn
from finetune_runtime.entrypoints.pod_context import SCRATCH, Assigned
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.utils.logs import capture_libraries
from finetune_runtime.workers.worker import Hardware


def main() -> None:
    capture_libraries(logging.StreamHandler())
    assigned = Assigned.read()
    ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR)
    with assigned.run.notice.holding():
        os._exit(take_turn(assigned, lambda: _work(assigned)))  # threads may wait on workers that are gone


def _work(assigned: Assigned) -> Work:
    compute = assigned.spec.compute
    threads = math.ceil(compute.cores / max(1, compute.gpus))
    hardware = Hardware(compute.processes, compute.gpus > 0, threads, ray.util.get_node_ip_address())
    inputs = Inputs(assigned.spec.built_in(), assigned.locate, SCRATCH)
    return work_for(Means(inputs, hardware, spread=compute.workers > 1))


if __name__ == "__main__":
    main()
