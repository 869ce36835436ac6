"""Each waiting job's place in line, from Kueue's visibility API where that is served."""

import asyncio
import logging
from collections.abc import Callable

from finetune_api.job import JOB_UID_LABEL
from finetune_api.status import Phase
from finetune_operator.controller.cache import Cache
from finetune_operator.controller.kube import ApiError, Kube
from finetune_operator.decide.observed import nested_get
from finetune_operator.kinds import JOBS, RAYJOBS, VISIBLE_QUEUES

log = logging.getLogger(__name__)

POLL_SECONDS = 5
SHOWN = 100  # of a ClusterQueue; bounds the statuses that one admission rewrites


class QueuePositions:
    def __init__(self, cache: Cache, kube: Kube, on_change: Callable[[str], None]) -> None:
        self._cache, self._kube, self._on_change = cache, kube, on_change
        self._by_job: dict[str, int] = {}

    def of(self, job_uid: str) -> int | None:
        return self._by_job.get(job_uid)

    async def poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.refresh()

    async def refresh(self) -> None:
        waiting = (job for job in self._cache.all(JOBS) if job["status"].get("phase") == Phase.QUEUED)
        found: dict[str, int] = {}
        for namespace, queue in {
            (job["metadata"]["namespace"], job["status"].get("queue")) for job in waiting
        }:
            found |= await self._read(namespace, queue)
        before, self._by_job = self._by_job, found
        for uid, _ in before.items() ^ found.items():
            self._on_change(uid)

    async def _read(self, namespace: str, queue: str) -> dict[str, int]:
        try:
            path = f"{VISIBLE_QUEUES.path(namespace, queue)}/pendingworkloads"
            pending = await self._kube.request("GET", path, limit=SHOWN)
        except ApiError as error:
            log.debug("No positions for queue %s/%s: %s", namespace, queue, error)
            return {}
        found = {}
        for workload in pending.get("items") or []:
            near = workload["positionInClusterQueue"] < SHOWN
            for owner in (near and nested_get(workload, "metadata", "ownerReferences")) or []:
                if uid := nested_get(
                    self._cache.get(RAYJOBS, owner["uid"]), "metadata", "labels", JOB_UID_LABEL
                ):
                    found[uid] = workload["positionInClusterQueue"] + 1
        return found
