"""Jobs that wait in real Kueue, with the chart's operator: listing them, and what one admission costs.

It leaves the cluster full of them. KubeRay is stopped, to leave a small node's cores to the others.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.scale.load import NO_CHECKS, connected, for_each, submit_job, until_quiet, writes
from tests.cluster.cluster import (
    NAMESPACE,
    OPERATOR_NAMESPACE,
    apply,
    core_object,
    get,
    kubectl,
    kueue_object,
    queue_objects,
)
from tests.cluster.installation import install_chart
from tests.waiting import until


def measure(jobs: int) -> None:
    _install()
    asyncio.run(_submit(range(jobs)))
    until(lambda: _waiting() == jobs - 1, 3600, 5)
    before = until_quiet(_writes)
    _time_listing(jobs)

    (admitted,) = (item for item in get("ftj")["items"] if item["status"]["phase"] == "Starting")
    kubectl("delete", "ftj", admitted["metadata"]["name"])
    until(lambda: _waiting() == jobs - 2, 300, 1)
    print(f"one admission among {jobs}: {until_quiet(_writes) - before} writes")


def _install() -> None:
    for name in (NAMESPACE, OPERATOR_NAMESPACE):
        apply(core_object("Namespace", name))
    apply(kueue_object("ResourceFlavor", "finetune-test"), *queue_objects("default", cpu=2))
    values = {"images": {"operator": "localhost/finetune-operator:test"}, "operator": {"replicas": 1}}
    install_chart(values | {"jobs": NO_CHECKS})
    (kuberay,) = get("deployments", "-A", "--field-selector=metadata.name=kuberay-operator")["items"]
    kubectl(
        "scale", "deployment/kuberay-operator", "--replicas=0", namespace=kuberay["metadata"]["namespace"]
    )


async def _submit(numbers: range) -> None:
    async with connected(Path(os.environ["KUBECONFIG"])) as session:
        await for_each(numbers, partial(submit_job, session))


def _time_listing(jobs: int) -> None:
    for command in (["kubectl", "get", "ftj"], [sys.executable, "-m", "finetune", "list"]):
        times = []
        for _ in range(5):
            began = time.monotonic()
            rows = subprocess.run([*command, "-n", NAMESPACE], capture_output=True, check=True).stdout
            times.append(time.monotonic() - began)
            assert rows.count(b"\n") == jobs + 1
        print(f"{' '.join(command[-2:])} over {jobs} jobs: {statistics.median(times):.2f} s")


def _waiting() -> int:
    return int(get("clusterqueue", "finetune-test-default").get("status", {}).get("pendingWorkloads", 0))


def _writes() -> int:
    return writes(kubectl("get", "--raw", "/metrics"), "finetunejobs")
