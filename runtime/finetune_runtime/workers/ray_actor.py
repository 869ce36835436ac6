"""Runs one trial after another in the same Ray actor, so that torch is loaded once for all of them."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError

from finetune_runtime.workers.worker import Hardware

_EXIT_SECONDS = 10


class _Caller:
    def call(self, work: Callable[[int], None]) -> None:
        work(0)


class ReusedActor:
    def __init__(self) -> None:
        self._actor: Any = None
        self._last_call: Any = None

    def launch(self, work: Callable[[int], None], hardware: Hardware) -> None:
        if self._actor and not self._has_returned():
            ray.kill(self._actor)  # one that is frozen would keep its GPU
            self._actor = None
        if not self._actor:
            gpus = int(hardware.uses_gpus)
            self._actor = ray.remote(_Caller).options(num_gpus=gpus, num_cpus=1 - gpus).remote()
        self._last_call = self._actor.call.remote(work)
        ray.get(self._last_call)

    def _has_returned(self) -> bool:
        try:
            ray.get(self._last_call, timeout=_EXIT_SECONDS)
        except RayError:
            return False
        return True
