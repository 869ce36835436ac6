"""Keeps the cache filled. kopf only watches: it adds no finalizer and writes no annotation."""

import asyncio
import logging
import ssl
import time
from typing import Any

import kopf

from finetune_api.retry import backoff
from finetune_operator.controller.cache import Cache
from finetune_operator.controller.kube import ApiError, Kube
from finetune_operator.kinds import WATCHED, Kind
from finetune_operator.settings import Settings

log = logging.getLogger(__name__)

MISSING_KIND_SECONDS = 5
_FILL_POLL_SECONDS = 0.2
_FILL_PATIENCE_SECONDS = 5


class Informers:
    def __init__(self, cache: Cache, kube: Kube, settings: Settings) -> None:
        self._cache, self._kube, self._settings = cache, kube, settings
        self._awaited: dict[Kind, dict[str, int]] = {}
        self.filled = asyncio.Event()
        self.stale: set[Kind] = set()
        """The kinds whose watch has missed what was listed a whole resync ago."""

    async def watch(self) -> None:
        """Returns on SIGTERM. kopf gives up on some errors, as from an API server that is starting."""
        for pause in backoff(1, 4):
            try:
                await self._run_kopf()
                break
            except Exception as error:
                log.warning("Watching failed, and starts again: %r", error)
                await asyncio.sleep(pause)

    async def check(self) -> None:
        """Tells when kopf has delivered everything, so that no job is judged while its RayJob or Workload is
        yet to be seen. Then notices missed deletions, and Kueue or KubeRay coming and going."""
        for kind in WATCHED:
            await self._await_filled(kind)
        self.filled.set()
        synced_at = time.monotonic()
        while True:
            await asyncio.sleep(min(MISSING_KIND_SECONDS, self._settings.resync_seconds))
            everything = time.monotonic() - synced_at >= self._settings.resync_seconds
            for kind in WATCHED:
                if everything or kind not in self._cache.installed:
                    awaited = self._awaited.get(kind, {})
                    missed = self._cache.lacking(kind, awaited).keys() & (await self._list(kind)).keys()
                    self.stale = self.stale | {kind} if missed else self.stale - {kind}
            synced_at = time.monotonic() if everything else synced_at

    async def _await_filled(self, kind: Kind) -> None:
        lacking, arrived_at = await self._list(kind), time.monotonic()
        while lacking:
            await asyncio.sleep(_FILL_POLL_SECONDS)
            before, lacking = len(lacking), self._cache.lacking(kind, lacking)
            if len(lacking) < before:
                arrived_at = time.monotonic()
            elif time.monotonic() - arrived_at > _FILL_PATIENCE_SECONDS:  # the rest may have been deleted
                listed, arrived_at = await self._list(kind), time.monotonic()
                lacking = {uid: version for uid, version in lacking.items() if uid in listed}

    async def _list(self, kind: Kind) -> dict[str, int]:
        """Returns what the cache lacks."""
        for pause in backoff(1, 4):
            try:
                listing = await self._kube.versions(kind, self._settings.watch_namespaces)
                break
            except ApiError as error:
                log.warning("Listing %s failed: %s", kind.plural, error)
                await asyncio.sleep(pause)
        if listing is None:
            self._cache.installed.discard(kind)
            return {}
        self._cache.installed.add(kind)
        self._cache.drop_missing(kind, *listing)
        self._awaited[kind] = self._cache.lacking(kind, listing[0])
        return self._awaited[kind]

    async def _run_kopf(self) -> None:
        registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.persistence.diffbase_storage = _NoDiffs()
        settings.process.ultimate_exiting_timeout = None  # it would kill the process after a restart
        settings.watching.chunk_size = 250
        settings.watching.inactivity_timeout = self._settings.silence_seconds
        settings.queueing.idle_timeout = 0.05  # until then, a task for each object holds all of its body
        for kind in WATCHED:
            if kind.owner_label:
                settings.watching.label_selectors[kind.group, kind.version, kind.plural] = kind.owner_label
            _feed(self._cache, kind, registry)

        @kopf.on.login(registry=registry)
        def log_in(**arguments: Any) -> kopf.ConnectionInfo | None:
            found = kopf.login_with_service_account(**arguments) or kopf.login_with_kubeconfig(**arguments)
            return found and _Login(**vars(found))

        namespaces = self._settings.watch_namespaces
        # `kopf.operator` would end with cancelling every task on the loop, ours too.
        tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=settings,
            clusterwide=not namespaces,
            namespaces=namespaces,
            standalone=True,
        )
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            ends = await asyncio.gather(*tasks, return_exceptions=True)
        if failure := next((end for end in ends if isinstance(end, Exception)), None):
            raise failure


class _Login(kopf.ConnectionInfo):
    def as_ssl_context(self) -> ssl.SSLContext:
        """Verifies as kubectl does. Python also demands extensions that some clusters' authorities lack."""
        context = super().as_ssl_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf would copy every object several times, for a difference that no handler here asks for."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _feed(cache: Cache, kind: Kind, registry: kopf.OperatorRegistry) -> None:
    @kopf.on.event(kind.group, kind.version, kind.plural, id=kind.plural, registry=registry)
    async def on_event(event: Any, **_: Any) -> None:
        if event["type"] == "DELETED":
            cache.remove(kind, event["object"]["metadata"]["uid"])
        else:
            cache.put(kind, event["object"])
