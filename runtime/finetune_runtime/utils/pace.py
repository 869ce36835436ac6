"""The time that is left, from the steps of this attempt so far."""

import time


class Pace:
    def __init__(self) -> None:
        self._first: tuple[int, float] | None = None

    def seconds_left(self, step: int, total_steps: int | None) -> int | None:
        """The first call starts the clock."""
        first_step, began = self._first = self._first or (step, time.monotonic())
        if step <= first_step or not total_steps:
            return None
        return round((time.monotonic() - began) / (step - first_step) * max(0, total_steps - step))
