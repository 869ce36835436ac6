"""Which replica acts. The official client's election has no limit on a renewal that hangs, so two could."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from finetune_api.base import Json
from finetune_api.job import GROUP, OPERATOR_LEASE
from finetune_operator.controller.kube import ApiError, Kube
from finetune_operator.kinds import LEASES
from finetune_operator.settings import Settings

log = logging.getLogger(__name__)

DURATION_SECONDS = 12
RENEW_SECONDS = 2
_GIVE_UP_SECONDS = 9  # before any other replica can take over
_CALL_SECONDS = 3
_VERSION = version("finetune-operator")


class LeaderElector:
    def __init__(self, kube: Kube, settings: Settings, address: str) -> None:
        """`address`, this replica's host and port, is also its name."""
        self._kube, self._settings, self._address = kube, settings, address
        self._path = LEASES.path(settings.namespace, OPERATOR_LEASE)
        self._known: Json = {}
        self._changed_at = 0.0
        self.held = False

    @property
    def other_holder(self) -> str | None:
        holder: str | None = self._known.get("spec", {}).get("holderIdentity")
        return holder if holder != self._address else None

    async def run(self, act: Callable[[], Coroutine[Any, Any, None]], ready: asyncio.Event) -> None:
        """Runs `act` whenever this replica holds the lease. Until `ready` it only looks, so that a dead
        holder's time runs out meanwhile."""
        while True:
            began = time.monotonic()
            if not await self._claim(ready.is_set()):
                await asyncio.sleep(RENEW_SECONDS / 2)
                continue
            log.info("This replica acts now.")
            self.held = True
            try:
                async with asyncio.TaskGroup() as group:
                    acting = group.create_task(act())
                    await self._keep(began)
                    acting.cancel()
            finally:
                self.held = False
            log.warning("This replica has lost the lease, and stands by.")

    async def release(self) -> None:
        """So that the next replica need not wait."""
        if self._known.get("spec", {}).get("holderIdentity") == self._address:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_CALL_SECONDS):
                    current = await self._kube.request_now("GET", self._path, None, {})
                    if current["spec"].pop("holderIdentity", None) == self._address:
                        await self._kube.request_now("PUT", self._path, current, {})

    async def _keep(self, renewed_at: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(renewed_at + _GIVE_UP_SECONDS - time.monotonic()) as limit:
                while not self.other_holder:
                    await asyncio.sleep(RENEW_SECONDS)
                    deadline = asyncio.get_running_loop().time() + _GIVE_UP_SECONDS
                    if await self._claim():
                        limit.reschedule(deadline)

    async def _claim(self, wanted: bool = True) -> bool:
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                return await self._claim_if_free(wanted)
        except (ApiError, TimeoutError) as error:
            log.warning("The lease was not renewed or taken: %r", error)
            return False

    async def _claim_if_free(self, wanted: bool) -> bool:
        """Only this replica's own clock says how long the lease has been unchanged."""
        method, path = "PUT", self._path
        try:
            current = await self._kube.request_now("GET", path, None, {})
        except ApiError as error:
            if error.status != 404:
                raise
            method, path, current = (
                "POST",
                LEASES.path(self._settings.namespace),
                {"metadata": {"name": OPERATOR_LEASE}},
            )
        if current.get("spec") != self._known.get("spec"):
            self._known, self._changed_at = current, time.monotonic()
        if not wanted or (self.other_holder and time.monotonic() - self._changed_at < DURATION_SECONDS):
            return False
        spec = {
            "holderIdentity": self._address,
            "leaseDurationSeconds": DURATION_SECONDS,
            "renewTime": datetime.now(UTC).isoformat(timespec="microseconds"),
        }
        body = {"metadata": current["metadata"] | {"annotations": self._facts()}, "spec": spec}
        self._known = await self._kube.request_now(method, path, body, {})
        return True

    def _facts(self) -> dict[str, str]:
        settings = self._settings
        facts = {
            "version": _VERSION,
            "namespaces": ",".join(settings.watch_namespaces),
            "default-queue": settings.default_queue,
            "helper-disk": settings.helper_disk or "",
            "default-output": settings.default_output or "",
        }
        return {f"{GROUP}/{name}": value for name, value in facts.items()}
