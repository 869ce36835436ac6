"""A client that adds as little as it can to an API server's own time, and what the server counts."""

import asyncio
import base64
import ssl
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from prometheus_client.parser import text_string_to_metric_families

from finetune_api.base import now
from finetune_operator.kinds import JOBS, WORKLOADS
from tests.cluster.cluster import NAMESPACE
from tests.cluster.control_plane import ControlPlane, job_manifest

CONNECTIONS = 16
NO_CHECKS = {"checkAfterSeconds": 1_000_000}
"""Checking the inputs of waiting jobs would write each one's status once more, over hours."""


@contextmanager
def fresh_plane() -> Iterator[ControlPlane]:
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        yield plane


@asynccontextmanager
async def connected(kubeconfig: Path) -> AsyncIterator[aiohttp.ClientSession]:
    config = yaml.safe_load(kubeconfig.read_text())
    cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    data = base64.b64decode(cluster.get("certificate-authority-data", "")).decode() or None
    trust = ssl.create_default_context(cafile=cluster.get("certificate-authority"), cadata=data)
    async with aiohttp.ClientSession(
        cluster["server"],
        headers={"Authorization": f"Bearer {token}"},
        connector=aiohttp.TCPConnector(ssl=trust),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    ) as session:
        yield session


async def write(session: aiohttp.ClientSession, method: str, path: str, body: Any) -> Any:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    content = {"data": body} if isinstance(body, str) else {"json": body}
    async with session.request(method, path, headers={"Content-Type": kind}, **content) as answer:
        return await answer.json()


async def submit_job(session: aiohttp.ClientSession, number: int) -> Any:
    return await write(session, "POST", JOBS.path(NAMESPACE), job_manifest(f"job-{number}"))


async def for_each(items: Iterable[Any], work: Callable[[Any], Awaitable[Any]]) -> None:
    shared = iter(items)

    async def worker() -> None:
        for item in shared:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(CONNECTIONS)))


def workload_for(rayjob: Any) -> Any:
    """What Kueue would create."""
    name, uid = rayjob["metadata"]["name"], rayjob["metadata"]["uid"]
    owner = {"apiVersion": "ray.io/v1", "kind": "RayJob", "name": name, "uid": uid, "controller": True}
    template = rayjob["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    return {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "metadata": {"name": name, "labels": {WORKLOADS.owner_label: uid}, "ownerReferences": [owner]},
        "spec": {"queueName": "default", "podSets": [{"name": "head", "template": template}]},
    }


def with_condition(kind: str, status: str, reason: str, message: str = "") -> Any:
    condition = {"type": kind, "status": status, "reason": reason, "message": message}
    return {"conditions": [condition | {"lastTransitionTime": now().isoformat()}]}


def writes(metrics: str, *resources: str) -> int:
    lines = (line for line in metrics.splitlines(keepends=True) if line.startswith("apiserver_request_total"))
    samples = (
        sample for family in text_string_to_metric_families("".join(lines)) for sample in family.samples
    )
    verbs = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
    return int(
        sum(s.value for s in samples if s.labels["resource"] in resources and s.labels["verb"] in verbs)
    )


def until_quiet(count_writes: Callable[[], int]) -> int:
    count = None
    while count != (count := count_writes()):
        time.sleep(12)
    return count
