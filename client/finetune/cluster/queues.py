"""The queues of a namespace, and their GPUs."""

from contextlib import suppress

from finetune.cluster import paths
from finetune.cluster.api import Api
from finetune.errors import PermissionDenied
from finetune.tables import Row
from finetune_api.base import ApiModel, Json
from finetune_api.job import HELPER_QUEUE

_GPU = "nvidia.com/gpu"


class Queue(ApiModel):
    name: str
    cluster_queue: str
    problem: str | None
    """Why it admits nothing, if it does not."""
    running: int
    waiting: int
    gpus_used: int
    """By this namespace's jobs."""
    gpus_free: dict[str, int] | None
    """By flavor, within the ClusterQueue's own quota. None without the permission to see it."""

    def row(self) -> Row:
        free = ", ".join(f"{count} {flavor}" for flavor, count in (self.gpus_free or {}).items())
        return {
            "name": self.name,
            "cluster queue": self.cluster_queue,
            "running": str(self.running),
            "waiting": str(self.waiting),
            "gpus used": str(self.gpus_used),
            "gpus free": "?" if self.gpus_free is None else free or "0",
            "state": self.problem or "Active",
        }


def queues_in(api: Api, namespace: str) -> list[Queue]:
    found = api.items(paths.within(paths.KUEUE, namespace, "localqueues"))
    return [_queue(api, local) for local in found if local["metadata"]["name"] != HELPER_QUEUE]


def _queue(api: Api, local: Json) -> Queue:
    status, shared, free = local.get("status", {}), local["spec"]["clusterQueue"], None
    with suppress(PermissionDenied):
        found = api.find(paths.within(paths.KUEUE, None, "clusterqueues", shared)) or {}
        flavors = [f for group in found.get("spec", {}).get("resourceGroups", []) for f in group["flavors"]]
        taken = _gpus(found.get("status", {}).get("flavorsReservation"), "total")
        free = {
            flavor: max(0, quota - taken.get(flavor, 0))
            for flavor, quota in _gpus(flavors, "nominalQuota").items()
        }
    active: Json = next((c for c in status.get("conditions", []) if c["type"] == "Active"), {})
    return Queue(
        name=local["metadata"]["name"],
        cluster_queue=shared,
        problem=None if active.get("status") == "True" else active.get("message", "Kueue has not seen it"),
        running=status.get("admittedWorkloads", 0),
        waiting=status.get("pendingWorkloads", 0),
        gpus_used=sum(_gpus(status.get("flavorsReservation"), "total").values()),
        gpus_free=free,
    )


def _gpus(flavors: list[Json] | None, field: str) -> dict[str, int]:
    from kubernetes.utils import parse_quantity

    return {
        flavor["name"]: int(parse_quantity(resource.get(field, 0)))
        for flavor in flavors or []
        for resource in flavor["resources"]
        if resource["name"] == _GPU
    }
