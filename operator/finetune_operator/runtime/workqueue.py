"""Jobs that need a look. Each is queued once, however often it is asked for, and worked on by one task."""

import asyncio
import time

MAX_BACKOFF_SECONDS = 30


class WorkQueue:
    def __init__(self) -> None:
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._taken_at: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def add(self, key: str) -> None:
        if key not in self._wanted and key not in self._taken_at:
            self._ready.put_nowait(key)
        self._wanted.add(key)

    async def take(self) -> str:
        key = await self._ready.get()
        self._wanted.discard(key)
        self._taken_at[key] = time.monotonic()
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: str, again_in: float | None = None) -> None:
        self._failures.pop(key, None)
        self._release(key, again_in)

    def failed(self, key: str) -> None:
        self._failures[key] = failures = min(self._failures.get(key, 0) + 1, 16)
        self._release(key, min(0.05 * 2**failures, MAX_BACKOFF_SECONDS))

    def longest_hold(self) -> float:
        """For how many seconds the oldest unfinished piece of work has been going."""
        return time.monotonic() - min(self._taken_at.values(), default=time.monotonic())

    def _release(self, key: str, again_in: float | None) -> None:
        del self._taken_at[key]
        if key in self._wanted:
            self._ready.put_nowait(key)
        elif again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self.add, key)
