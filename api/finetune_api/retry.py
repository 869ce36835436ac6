"""Trying again, for the client, the operator and the job alike."""

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator

_JITTER = random.SystemRandom()  # workers seed the shared one alike


def backoff(first: float, longest: float, seconds: float = math.inf) -> Iterator[float]:
    """Pauses that double, for so many seconds. Each is cut by up to half, so that callers spread out."""
    deadline, pause = time.monotonic() + seconds, first
    while time.monotonic() < deadline:
        yield pause * _JITTER.uniform(0.5, 1)
        pause = min(2 * pause, longest)


def retry[T](
    function: Callable[[], T],
    pauses: Iterable[float],
    is_transient: Callable[[Exception], object],
    sleep: Callable[[float], object] = time.sleep,
) -> T:
    """Raises the first error that is not transient, or the one after the last pause."""
    for pause in pauses:
        try:
            return function()
        except Exception as error:
            if not is_transient(error):
                raise
        sleep(pause)
    return function()
