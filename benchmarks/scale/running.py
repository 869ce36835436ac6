"""Many jobs that report their progress every second, ten times as often as real ones.

No node holds so many, so this writes their pods, Workloads and RayJob statuses itself. The tokens are real.
"""

import asyncio
import time
from functools import partial
from typing import Any

import aiohttp

from benchmarks.processes import cpu_seconds
from benchmarks.scale.load import (
    connected,
    for_each,
    fresh_plane,
    submit_job,
    with_condition,
    workload_for,
    write,
    writes,
)
from finetune_api.base import now
from finetune_operator.kinds import JOBS, PODS, RAYJOBS, WORKLOADS
from finetune_operator.render.pod import REPORT_AUDIENCE
from tests.cluster.cluster import NAMESPACE
from tests.cluster.control_plane import ControlPlane, acts
from tests.waiting import until

WARM_UP_SECONDS, SECONDS = 15, 60


def measure(jobs: int) -> None:
    with fresh_plane() as plane, plane.operator() as operator:
        until(lambda: acts(operator))
        asyncio.run(_measure(plane, operator, jobs))


async def _measure(plane: ControlPlane, operator: Any, jobs: int) -> None:
    tokens: dict[str, str] = {}
    async with connected(plane.kubeconfig) as session, aiohttp.ClientSession(raise_for_status=True) as pods:
        await for_each(range(jobs), partial(submit_job, session))
        until(lambda: len(plane.call("GET", RAYJOBS.path())["items"]) == jobs, interval=2)
        await for_each(
            plane.call("GET", RAYJOBS.path())["items"], lambda rayjob: _admit(session, rayjob, tokens)
        )

        async def report(pod: str, delay: float) -> None:
            began = now().isoformat()
            await asyncio.sleep(delay)
            for step in range(1, 10_000):
                attempt = {
                    "number": 1,
                    "host": pod,
                    "startTime": began,
                    "firstStep": 0,
                    "lastStep": step,
                    "reason": "Training",
                }
                body = {
                    "attempts": [attempt],
                    "progress": {"step": step, "loss": 1 / step, "curve": [0.5] * 20},
                }
                headers = {"Authorization": f"Bearer {tokens[pod]}", "Connection": "close"}
                (await pods.post(f"{operator.url}/reports", json=body, headers=headers)).release()
                await asyncio.sleep(1)

        def spent() -> tuple[float, ...]:
            return (
                time.monotonic(),
                cpu_seconds(operator.pid),
                writes(plane.metrics(), "finetunejobs", "rayjobs", "events", "tokenreviews"),
            )

        async with asyncio.TaskGroup() as group:
            reporters = [group.create_task(report(pod, 10 * n / jobs)) for n, pod in enumerate(tokens)]
            await asyncio.sleep(WARM_UP_SECONDS)
            before = spent()
            await asyncio.sleep(SECONDS)
            seconds, cpu, count = (after - earlier for after, earlier in zip(spent(), before, strict=True))
            for reporter in reporters:
                reporter.cancel()
    steps = [
        job["status"]["progress"]["step"]
        for job in plane.call("GET", JOBS.path())["items"]
        if job["status"]["phase"] == "Running"
    ]
    print(
        f"{len(steps)} running, at steps {min(steps)} to {max(steps)}:"
        f" {10 * count / seconds / jobs:.2f} writes each"
        f" in 10 s, {cpu / seconds:.2f} of a core"
    )


async def _admit(session: aiohttp.ClientSession, rayjob: Any, tokens: dict[str, str]) -> None:
    name, labels, workload = rayjob["metadata"]["name"], rayjob["metadata"]["labels"], workload_for(rayjob)
    template = workload["spec"]["podSets"][0]["template"]
    await write(session, "POST", WORKLOADS.path(NAMESPACE), workload)
    head = {
        "metadata": {"name": name, "labels": labels | {"ray.io/node-type": "head"}},
        "spec": template["spec"],
    }
    pod = await write(session, "POST", PODS.path(NAMESPACE), head)
    statuses = {
        WORKLOADS: with_condition("Admitted", "True", "Admitted"),
        RAYJOBS: {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"},
        PODS: {"phase": "Running"},
    }
    for kind, status in statuses.items():
        await write(session, "PATCH", f"{kind.path(NAMESPACE, name)}/status", {"status": status})
    bound = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/default/token"
    made = await write(
        session, "POST", path, {"spec": {"audiences": [REPORT_AUDIENCE], "boundObjectRef": bound}}
    )
    tokens[name] = made["status"]["token"]
