"""GPU time by namespace, queue and GPU type. A ConfigMap keeps the totals past jobs and replicas."""

import asyncio
import json
import logging
from collections import Counter
from datetime import datetime

from finetune_api.base import Json, now
from finetune_api.retry import backoff
from finetune_api.spec import Compute
from finetune_operator.controller.kube import ApiError, Kube
from finetune_operator.decide.observed import nested_get
from finetune_operator.kinds import CONFIG_MAPS

log = logging.getLogger(__name__)

NAME = "finetune-spend"
_SAVE_SECONDS = 5

Labels = tuple[str, str, str]


class Spend:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube, self._namespace = kube, namespace
        self.totals = Counter[Labels]()
        """What the jobs' statuses have counted."""
        self._saved = Counter[Labels]()

    async def load(self) -> None:
        """It waits for the API server, since totals that began at nothing would replace the stored ones."""
        for pause in backoff(0.5, 4):
            try:
                stored = await self._kube.find(CONFIG_MAPS.path(self._namespace, NAME))
                break
            except ApiError as error:
                log.warning("The GPU time was not read: %s", error)
                await asyncio.sleep(pause)
        rows = json.loads(nested_get(stored, "data", "gpuSeconds") or "[]")
        self.totals = Counter({tuple(labels): seconds for *labels, seconds in rows})
        self._saved = self.totals.copy()

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            await self.save()

    async def save(self) -> None:
        if (totals := self.totals.copy()) == self._saved:
            return
        rows = [[*labels, seconds] for labels, seconds in sorted(totals.items())]
        body = {"metadata": {"name": NAME}, "data": {"gpuSeconds": json.dumps(rows)}}
        try:
            if await self._kube.find(path := CONFIG_MAPS.path(self._namespace, NAME)):
                await self._kube.request("PUT", path, body)
            else:
                await self._kube.request("POST", CONFIG_MAPS.path(self._namespace), body)
            self._saved = totals
        except ApiError as error:
            log.warning("The GPU time was not saved: %s", error)


def uncounted_gpu_seconds(job: Json) -> int:
    """Those since the last count in its status."""
    if not (counted := nested_get(job["status"], "usage", "countedTime")):
        return 0
    given = job["spec"].get("compute", {})
    compute = Compute.model_construct(**{name: given.get(name) for name in ("accelerator", "gpusPerWorker")})
    seconds = max(0, int((now() - datetime.fromisoformat(counted)).total_seconds()))
    return seconds * compute.gpus * int(given.get("workers", 1))
