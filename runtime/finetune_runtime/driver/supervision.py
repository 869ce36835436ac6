"""The one loop that waits for anything: until it ends, is told to stop, or shows no sign of life."""

import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Protocol

from finetune_api.reasons import JobError, Reason
from finetune_runtime.engine.events import AttemptEnded
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.stop_signal import StopSignal
from finetune_runtime.utils.threads import in_background

POLL_SECONDS = 0.1
LEAST_STALL_SECONDS = 30
"""For the driver's own work, which a busy node can hold up for longer than a quick step."""
_SUSPENDED_SECONDS = 5
NOTHING_TO_SAVE = AttemptEnded(reason=Reason.STOPPED, message="Stopped with nothing to save.")


class Activity[T](Protocol):
    def poll(self) -> T | AttemptEnded | None:
        """Its end, if that comes within `POLL_SECONDS`."""

    def stop(self) -> AttemptEnded | None:
        """Called in every round once the signal is set. None if it is saving, and must be waited for."""

    def last_sign(self) -> tuple[float, int] | None:
        """When it last showed that it is alive, and the seconds that it may then be silent."""

    def explain_stall(self, seconds: int) -> AttemptEnded: ...


def supervise[T](activity: Activity[T], stop_signal: StopSignal | None) -> T | AttemptEnded:
    while True:
        if end := activity.poll():
            return end
        if stop_signal and stop_signal.is_set() and (stopped := activity.stop()):
            return stopped
        if (sign := activity.last_sign()) and time.monotonic() - sign[0] > sign[1]:
            return activity.explain_stall(sign[1])


def call_supervised[T](
    function: Callable[[], T], stall_seconds: int, stop_signal: StopSignal | None = None
) -> T:
    """Raises JobError if the process's heartbeat stops, or at the signal.

    A read from a dead file server cannot be interrupted, so the function's thread is then left behind.
    """
    call = _Call(function, max(stall_seconds, LEAST_STALL_SECONDS))
    end = supervise(call, stop_signal)
    if isinstance(end, AttemptEnded):
        error = JobError(end.reason, end.message)
        error.add_note(call.stack())
        raise error
    return end.result()


class _Call[T]:
    def __init__(self, function: Callable[[], T], seconds: int) -> None:
        self._future, self._seconds = Future[T](), seconds
        heartbeat.beat("using the run folder")
        self._thread = in_background(self._run, function)

    def poll(self) -> Future[T] | None:
        began = time.monotonic()
        done = wait([self._future], POLL_SECONDS).done
        if time.monotonic() - began > _SUSPENDED_SECONDS:  # as by Ctrl-Z, which stopped the work too
            heartbeat.beat(heartbeat.last_beat()[1])
        return self._future if done else None

    def stop(self) -> AttemptEnded:
        return NOTHING_TO_SAVE

    def last_sign(self) -> tuple[float, int]:
        return heartbeat.last_beat()[0], self._seconds

    def explain_stall(self, seconds: int) -> AttemptEnded:
        message = f"No progress for {seconds} s while {heartbeat.last_beat()[1]}. Check the storage."
        return AttemptEnded(reason=Reason.STALLED, message=message)

    def stack(self) -> str:
        frame = sys._current_frames().get(self._thread.ident or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""

    def _run(self, function: Callable[[], T]) -> None:
        try:
            self._future.set_result(function())
        except BaseException as error:
            self._future.set_exception(error)
