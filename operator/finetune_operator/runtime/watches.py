"""Keeps the cache filled. kopf only watches: it adds no finalizer and writes no annotation."""

import asyncio
import logging
import time
from typing import Any

import kopf

from finetune_operator.kinds import WATCHED, Kind
from finetune_operator.runtime.cache import Cache
from finetune_operator.runtime.kube import ApiError, Kube

log = logging.getLogger(__name__)

RESYNC_SECONDS = 300
MISSING_KIND_SECONDS = 5


async def fill(cache: Cache, kube: Kube) -> None:
    """Lists everything once, so that no job is judged while its RayJob or Workload is yet to be seen."""
    for kind in WATCHED:
        if listing := await kube.list_all(kind):
            cache.installed.add(kind)
            for item in listing[0]:
                cache.put(kind, item)


async def watch(cache: Cache) -> None:
    """Returns on SIGTERM."""
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.watching.chunk_size = 500
    for kind in WATCHED:
        if kind.owner_label:
            settings.watching.label_selectors[kind.group, kind.version, kind.plural] = kind.owner_label
        _feed(cache, kind, registry)

    @kopf.on.login(registry=registry)
    def log_in(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**arguments) or kopf.login_with_kubeconfig(**arguments)

    await kopf.operator(registry=registry, settings=settings, clusterwide=True, standalone=True)


async def resync(cache: Cache, kube: Kube) -> None:
    """Notices missed deletions, and Kueue or KubeRay coming and going."""
    synced_at = -float(RESYNC_SECONDS)  # soon after the start too, for deletions between `fill` and `watch`
    while True:
        await asyncio.sleep(MISSING_KIND_SECONDS)
        everything = time.monotonic() - synced_at >= RESYNC_SECONDS
        try:
            for kind in WATCHED:
                if everything or kind not in cache.installed:
                    if listing := await kube.list_all(kind):
                        cache.installed.add(kind)
                        cache.drop_missing(kind, *listing)
                    else:
                        cache.installed.discard(kind)
            synced_at = time.monotonic() if everything else synced_at
        except ApiError as error:
            log.warning("Listing failed: %s", error)


def _feed(cache: Cache, kind: Kind, registry: kopf.OperatorRegistry) -> None:
    @kopf.on.event(kind.group, kind.version, kind.plural, id=kind.plural, registry=registry)
    async def on_event(event: Any, **_: Any) -> None:
        if event["type"] == "DELETED":
            cache.remove(kind, event["object"]["metadata"]["uid"])
        else:
            cache.put(kind, event["object"])
