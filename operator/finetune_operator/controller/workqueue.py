"""Jobs to reconcile. Each is queued once, however often it is asked for, and worked on by one task."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterator

from finetune_api.retry import backoff

MAX_BACKOFF_SECONDS = 30


class WorkQueue:
    def __init__(self) -> None:
        self._urgent: OrderedDict[str, None] = OrderedDict()
        self._routine: OrderedDict[str, None] = OrderedDict()
        self._waiting = asyncio.Semaphore(0)
        self._wanted_again: set[str] = set()
        self._taken_at: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, Iterator[float]] = {}

    def __len__(self) -> int:
        return len(self._urgent) + len(self._routine)

    def add(self, key: str, urgent: bool = True) -> None:
        """Routine reconciles, as of every job after a restart, wait for those of jobs that have changed."""
        if key in self._taken_at:
            self._wanted_again.add(key)
        elif key in self._routine and urgent:
            self._urgent[key] = self._routine.pop(key)
        elif key not in self._urgent and key not in self._routine:
            (self._urgent if urgent else self._routine)[key] = None
            self._waiting.release()

    async def take(self) -> str:
        await asyncio.sleep(0)  # a reconcile that writes nothing would keep the event loop to itself
        await self._waiting.acquire()
        key, _ = (self._urgent or self._routine).popitem(last=False)
        self._taken_at[key] = time.monotonic()
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: str, again_in: float | None = None) -> None:
        self._failures.pop(key, None)
        self._release(key, again_in, urgent=False)

    def failed(self, key: str) -> None:
        pauses = self._failures.setdefault(key, backoff(0.1, MAX_BACKOFF_SECONDS))
        self._release(key, next(pauses), urgent=True)

    def longest_hold(self) -> float:
        """For how many seconds the oldest unfinished piece of work has been going."""
        return time.monotonic() - min(self._taken_at.values(), default=time.monotonic())

    def _release(self, key: str, again_in: float | None, urgent: bool) -> None:
        del self._taken_at[key]
        if key in self._wanted_again:
            self._wanted_again.remove(key)
            self.add(key)
        elif again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self.add, key, urgent)
