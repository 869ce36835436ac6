"""A client that adds as little as it can to an API server's own time, and what the server counts."""

import asyncio
import base64
import ssl
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.control_plane import ControlPlane

CONNECTIONS = 16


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


async def for_each(items: Iterable[Any], work: Callable[[Any], Awaitable[Any]]) -> None:
    shared = iter(items)

    async def worker() -> None:
        for item in shared:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(CONNECTIONS)))


def total(metrics: str, name: str, **labels: tuple[str, ...]) -> float:
    lines = "".join(line for line in metrics.splitlines(keepends=True) if line.startswith(name))
    samples = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
    return sum(s.value for s in samples if all(s.labels[key] in wanted for key, wanted in labels.items()))


def writes(metrics: str, *resources: str) -> int:
    verbs = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
    return int(total(metrics, "apiserver_request_total", resource=resources, verb=verbs))
