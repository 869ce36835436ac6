"""From the first of many jobs being created until each has its NetworkPolicy, its RayJob and its status."""

import asyncio
import json
import statistics
import time
from contextlib import nullcontext

from benchmarks.processes import cpu_seconds
from benchmarks.scale.load import connected, for_each, fresh_plane, submit_job, write, writes
from finetune_api.base import now
from finetune_api.job import parse_job
from finetune_operator.decide.decision import decide
from finetune_operator.decide.observed import Observed
from finetune_operator.kinds import JOBS, RAYJOBS
from finetune_operator.render.names import child_name
from finetune_operator.settings import Settings
from tests.cluster.cluster import NAMESPACE
from tests.cluster.control_plane import ControlPlane
from tests.waiting import until

REPEATS = 3
OPERATORS = {
    "bare client": None,
    "ours": ("-m", "finetune_operator"),
    "on.create": (
        "-m",
        "kopf",
        "run",
        "--standalone",
        "--quiet",
        "-A",
        __file__.replace("burst.py", "on_create.py"),
    ),
}


def measure(jobs: int) -> None:
    runs = [{name: _run(command, jobs) for name, command in OPERATORS.items()} for _ in range(REPEATS)]
    floor = statistics.median(run["bare client"][0] for run in runs)
    for name in OPERATORS:
        seconds, cpu, count = (
            statistics.median(figures) for figures in zip(*(run[name] for run in runs), strict=True)
        )
        each = ", ".join(f"{run[name][0]:.1f}" for run in runs)
        print(
            f"burst of {jobs}, {name}: {seconds:.1f} s ({each}), {seconds / floor:.2f} of the bare client's,"
            f" {cpu:.1f} s of the operator's CPU, {count / jobs:.2f} writes a job"
        )


def _run(command: tuple[str, ...] | None, jobs: int) -> tuple[float, float, int]:
    kinds = ("finetunejobs", "rayjobs", "networkpolicies", "events")
    with fresh_plane() as plane, plane.operator(command=command) if command else nullcontext() as operator:
        first = plane.submit("warm-up")
        until(lambda: not operator or plane.status("warm-up").get("rayJob"))
        time.sleep(2)

        def spent() -> tuple[float, int]:
            return cpu_seconds(operator.pid) if operator else 0, writes(plane.metrics(), *kinds)

        before = spent()
        seconds = asyncio.run(_burst(plane, jobs, None if operator else first))
        after = spent()
        return seconds, after[0] - before[0], after[1] - before[1]


async def _burst(plane: ControlPlane, jobs: int, pattern: dict | None) -> float:
    """With a `pattern`, this client makes the operator's writes itself, from bodies that are ready."""
    if pattern:
        job = parse_job(pattern)
        decision = decide(Observed(job, now(), Settings()))
        children = [(action.kind.path(NAMESPACE), json.dumps(action.body)) for action in decision.actions]

    async with connected(plane.kubeconfig) as session:

        async def submit(number: int) -> None:
            made = await submit_job(session, number)
            if pattern:
                name = made["metadata"]["name"]
                await write(
                    session,
                    "PUT",
                    f"{JOBS.path(NAMESPACE, name)}/status",
                    made | {"status": decision.status.to_json()},
                )
                for path, body in children:
                    own = body.replace(child_name(job), name).replace(
                        job.metadata.uid, made["metadata"]["uid"]
                    )
                    await write(session, "POST", path, own)

        async def arrivals(path: str, mark: bytes) -> None:
            names = set()
            while True:  # the API server ends a watch that falls behind
                async with session.get(path, params={"watch": "true"}) as watch:
                    async for line in watch.content:
                        if mark in line:
                            names.add(json.loads(line)["object"]["metadata"]["uid"])
                        if len(names) == jobs + (not pattern):
                            return

        began = time.monotonic()
        await asyncio.gather(
            arrivals(JOBS.path(NAMESPACE), b'"phase":"Queued"'),
            arrivals(RAYJOBS.path(NAMESPACE), b'"ADDED"'),
            for_each(range(jobs), submit),
        )
        return time.monotonic() - began
