"""Many jobs that wait in real Kueue, with the chart's operator. It leaves the cluster full of them.

KubeRay is stopped, since it looks at each suspended RayJob every few seconds. So is the check of waiting
jobs' inputs, which would write each job's status once, over hours.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.scale.load import connected, for_each, total, write, writes
from finetune_operator.kinds import JOBS
from tests.cluster.cluster import (
    NAMESPACE,
    OPERATOR_NAMESPACE,
    Job,
    apply,
    core_object,
    get,
    kubectl,
    kueue_object,
    path_to,
    queue_objects,
    replicas,
)
from tests.cluster.control_plane import job_manifest
from tests.cluster.installation import install_chart
from tests.waiting import until

QUIET_SECONDS = 60
LISTED = 1000


def measure(jobs: int) -> None:
    _install()
    for first, last in ((0, min(jobs, LISTED)), (LISTED, jobs)):
        asyncio.run(_submit(range(first, last)))
        until(lambda last=last: _waiting() == last - 1, 3600, 5)
        _until_quiet()
        if not first:
            _time_listing(last)

    before = _writes()
    time.sleep(QUIET_SECONDS)
    print(f"{jobs} queued: {_writes() - before} writes in {QUIET_SECONDS} s, {_megabytes()} MB")

    before = _writes()
    (admitted,) = (
        item for item in get("ftj", "--selector=early")["items"] if item["status"]["phase"] == "Starting"
    )
    kubectl("delete", "ftj", admitted["metadata"]["name"])
    until(lambda: _waiting() == jobs - 2, 300, 1)
    _until_quiet()
    print(f"one admission: {_writes() - before} writes")

    kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false", namespace=OPERATOR_NAMESPACE)
    began, before = time.monotonic(), _writes()
    until(
        lambda: (
            not any(
                "deletionTimestamp" in p["metadata"]
                for p in get("pods", namespace=OPERATOR_NAMESPACE)["items"]
            )
        )
    )
    apply(job_manifest("late"))
    Job("late").until(lambda status: status.get("rayJob"), 300)
    seconds = time.monotonic() - began
    _until_quiet()
    print(
        f"restart: a new job is served after {seconds:.1f} s; {_writes() - before} writes, {_megabytes()} MB"
    )


def _install() -> None:
    for name in (NAMESPACE, OPERATOR_NAMESPACE):
        apply(core_object("Namespace", name))
    apply(kueue_object("ResourceFlavor", "finetune-test"), *queue_objects("default", cpu=2))
    values = {"images": {"operator": "localhost/finetune-operator:test"}, "operator": {"replicas": 1}}
    install_chart(values | {"jobs": {"checkAfterSeconds": 1_000_000}})
    (kuberay,) = get("deployments", "-A", "--field-selector=metadata.name=kuberay-operator")["items"]
    kubectl(
        "scale", "deployment/kuberay-operator", "--replicas=0", namespace=kuberay["metadata"]["namespace"]
    )


async def _submit(numbers: range) -> None:
    async with connected(Path(os.environ["KUBECONFIG"])) as session:

        async def submit(number: int) -> None:
            manifest = job_manifest(f"job-{number}", limits={"startSeconds": 86_400})
            manifest["metadata"]["labels"] = {"early": ""} if number < 100 else {}
            await write(session, "POST", JOBS.path(NAMESPACE), manifest)

        await for_each(numbers, submit)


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


def _until_quiet() -> None:
    count = None
    while count != (count := _writes()):
        time.sleep(15)


def _megabytes() -> int:
    metrics = kubectl("get", "--raw", path_to(replicas()[0], "metrics"))
    return round(total(metrics, "process_resident_memory_bytes") / 1e6)
