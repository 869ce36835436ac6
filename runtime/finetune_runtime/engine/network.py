"""Measures, on a few of an attempt's first steps, whether more workers are worth their network traffic."""

from statistics import median

from finetune_api.status import Scaling
from finetune_runtime.engine.devices import time_when_done
from finetune_runtime.engine.distributed import DistContext

_SKIPPED, _MEASURED = 2, 5


class NetworkMeter:
    def __init__(self, group: DistContext, enabled: bool) -> None:
        self._group = group
        self._left = _SKIPPED + _MEASURED if enabled else 0
        self._marks: list[float] = []
        self._steps: list[tuple[float, float]] = []

    def mark(self) -> None:
        """Call it before a step's passes, after them, and once the gradient is added up."""
        if self._left:
            self._marks = [*self._marks[-2:], time_when_done(self._group.device)]

    def end_step(self) -> Scaling | None:
        """Gives its finding once. Every rank must call it."""
        if not self._left:
            return None
        began, computed, added = self._marks
        self._steps.append((computed - began, added - computed))
        self._left -= 1
        if self._left:
            return None
        own = (median(times) for times in zip(*self._steps[_SKIPPED:], strict=True))
        computing, waiting = self._group.gather(*own).T
        # The others also wait for the slowest rank. It waits for the network alone.
        network = float(waiting.min())
        step = float(computing.max()) + network
        return Scaling(
            processes=self._group.size,
            network_share=round(network / step, 2),
            speedup=round(float(computing.sum()) / step, 2),
        )
