"""The entrypoint of a built-in task's RayJob: one attempt."""

import logging
import math
import os
import signal

import ray

from finetune_runtime.driver.attempt import Runner
from finetune_runtime.driver.runners import runner_for
from finetune_runtime.driver.single import BuiltInJob
from finetune_runtime.entrypoints.pod import run_in_pod
from finetune_runtime.entrypoints.pod_context import SCRATCH, PodContext
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.utils.logs import capture_libraries
from finetune_runtime.workers.worker import Hardware


def main() -> None:
    capture_libraries(logging.StreamHandler())
    pod = PodContext.read()
    ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR)
    # KubeRay has Ray send it when the RayJob is deleted, before any pod hears of that.
    signal.signal(signal.SIGTERM, lambda *_: pod.run.stop_signal.set())
    with pod.run.stop_signal.delaying_termination():
        os._exit(run_in_pod(pod, lambda: _runner(pod)))  # threads may wait on workers that are gone


def _runner(pod: PodContext) -> Runner:
    compute = pod.spec.compute
    threads = math.ceil(compute.cores / max(1, compute.gpus))
    memory = compute.memory_bytes // max(1, compute.gpus)
    hardware = Hardware(
        compute.processes, compute.gpus > 0, threads, ray.util.get_node_ip_address(), memory=memory
    )
    inputs = Inputs(pod.spec.built_in(), pod.locate, SCRATCH)
    return runner_for(BuiltInJob(inputs, hardware, distributed=compute.workers > 1))


if __name__ == "__main__":
    main()
