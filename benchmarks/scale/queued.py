"""Very many jobs that wait: memory, writes while nothing changes, and a restart.

This writes their Workloads itself, since Kueue on two cores would take most of an hour.
"""

import asyncio
import json
import time
from typing import Any

from benchmarks.processes import peak_memory
from benchmarks.scale.load import (
    NO_CHECKS,
    connected,
    for_each,
    fresh_plane,
    submit_job,
    until_quiet,
    with_condition,
    workload_for,
    write,
    writes,
)
from finetune_operator.kinds import JOBS, RAYJOBS, WORKLOADS
from tests.cluster.cluster import NAMESPACE
from tests.cluster.control_plane import ControlPlane, acts
from tests.waiting import until

QUIET_SECONDS = 60
NO_QUOTA = (
    "couldn't assign flavors to pod set head: insufficient unused quota for cpu in flavor a, 2 more needed"
)


def measure(jobs: int) -> None:
    with fresh_plane() as plane:

        def count() -> int:
            return writes(
                plane.metrics(), "finetunejobs", "rayjobs", "workloads", "networkpolicies", "events"
            )

        with plane.operator(**NO_CHECKS) as operator:
            until(lambda: acts(operator))
            asyncio.run(_fill(plane, jobs))
            before = until_quiet(count)
            time.sleep(QUIET_SECONDS)
            reasons = [job["status"]["reason"] for job in plane.call("GET", JOBS.path())["items"]]
            print(
                f"{reasons.count('WaitingForQuota')} queued: {count() - before} writes in {QUIET_SECONDS} s,"
                f" {peak_memory(operator.pid) / 1e6:.0f} MB at most"
            )

        began, before = time.monotonic(), count()  # it was killed, and so has not given up the lease
        with plane.operator(**NO_CHECKS) as operator:
            plane.submit("late")
            until(lambda: plane.status("late").get("rayJob"), 300, 0.5)
            seconds = time.monotonic() - began
            print(
                f"restart: a new job is served after {seconds:.1f} s,"
                f" with {until_quiet(count) - before} writes,"
                f" {peak_memory(operator.pid) / 1e6:.0f} MB at most"
            )


async def _fill(plane: ControlPlane, jobs: int) -> None:
    async with connected(plane.kubeconfig) as session:

        async def queue(number: int) -> None:
            uid = (await submit_job(session, number))["metadata"]["uid"]
            workload = workload_for(await rayjobs.setdefault(uid, asyncio.Future()))
            del rayjobs[uid]
            await write(session, "POST", WORKLOADS.path(NAMESPACE), workload)
            path = f"{WORKLOADS.path(NAMESPACE, workload['metadata']['name'])}/status"
            await write(
                session,
                "PATCH",
                path,
                {"status": with_condition("QuotaReserved", "False", "Pending", NO_QUOTA)},
            )

        async def watch() -> None:
            async with session.get(RAYJOBS.path(), params={"watch": "true"}) as events:
                async for line in events.content:
                    rayjob = json.loads(line)["object"]
                    rayjobs.setdefault(
                        rayjob["metadata"]["labels"][RAYJOBS.owner_label], asyncio.Future()
                    ).set_result(rayjob)
            raise RuntimeError("the watch ended")

        rayjobs: dict[str, asyncio.Future[Any]] = {}
        async with asyncio.TaskGroup() as group:
            watching = group.create_task(watch())
            await for_each(range(jobs), queue)
            watching.cancel()
