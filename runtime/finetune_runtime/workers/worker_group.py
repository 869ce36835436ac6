"""Starts the workers of an attempt or a trial, and keeps the line to them."""

import logging
from collections.abc import Callable
from functools import partial

from finetune_api.protocol import RAY_OUT_OF_MEMORY
from finetune_api.reasons import Reason
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.events import AttemptEnded, Notify
from finetune_runtime.utils.stop_signal import StopSignal
from finetune_runtime.workers.channel import ControlServer
from finetune_runtime.workers.worker import Hardware, work

log = logging.getLogger(__name__)

Launch = Callable[[Callable[[int], None], Hardware], None]
"""Calls a function with its rank in each process, and returns or raises once they are gone."""


class WorkerGroup:
    def __init__(self, launch: Launch, hardware: Hardware, stop_signal: StopSignal, notify: Notify) -> None:
        self._launch, self._hardware, self._stop_signal, self._notify = launch, hardware, stop_signal, notify
        self.channel = ControlServer(hardware.driver_host, hardware.processes, notify)

    def train(self, config: TrainConfig) -> None:
        """Blocks until the workers are gone. What they achieve arrives as events."""
        try:
            self._launch(
                partial(work, config, self._hardware, self.channel.address, self._stop_signal), self._hardware
            )
        except Exception as error:
            self._notify(_explain(error))


def _explain(error: Exception) -> AttemptEnded:
    log.debug("The workers ended with an error.", exc_info=error)
    if RAY_OUT_OF_MEMORY in str(error):
        message = "A worker was killed because its pod ran out of memory. Raise spec.compute.memory."
        return AttemptEnded(reason=Reason.OUT_OF_MEMORY, message=message)
    lines = [line for line in str(error).splitlines() if line.strip()]
    return AttemptEnded(
        reason=Reason.WORKER_LOST, message=f"The workers were lost: {lines[-1] if lines else error!r}"
    )
