"""What runs in each worker, whether Ray or a local run has started it."""

import gc
import importlib
import logging
import os
import socket
import sys
import threading
import time
import traceback
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from finetune_api.reasons import JobError, Reason
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.events import (
    AttemptEnded,
    Heartbeat,
    LogMessage,
    StackDump,
    StopSignalled,
    TrainResult,
    WorkerStarted,
)
from finetune_runtime.storage.errors import is_full, storage_error
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.logs import capture_libraries
from finetune_runtime.utils.startup import forbid_hub_kernels, gc_paused, keep_freed_memory, tune_process
from finetune_runtime.utils.stop_signal import StopSignal
from finetune_runtime.utils.threads import in_background
from finetune_runtime.workers.channel import Address, ControlClient

if TYPE_CHECKING:
    from finetune_runtime.engine.distributed import DistContext

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.5
_COMPILERS = 4  # by default torch starts one for each core of the node, and each takes memory


@dataclass(frozen=True)
class Hardware:
    processes: int
    """One for each GPU, or for each worker without any."""
    uses_gpus: bool
    threads: int
    driver_host: str = "127.0.0.1"
    environment: dict[str, str] = field(default_factory=dict)
    memory: int | None = None
    """The bytes of the host's that each process may use."""


def work(
    config: TrainConfig, hardware: Hardware, driver: Address, stop_signal: StopSignal, rank: int
) -> None:
    """Leaves the process fit for another trial."""
    os.environ.update(hardware.environment)
    tune_process()
    if not hardware.uses_gpus:
        keep_freed_memory()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(min(hardware.threads, _COMPILERS)))
    with stop_signal.delaying_termination(), closing(ControlClient(driver)) as channel:
        capture_libraries(forwarder := _Forwarder(channel))
        _Worker(channel, stop_signal, rank).run(config, hardware)
        logging.getLogger().removeHandler(forwarder)
    gc.collect()


def load_engine() -> None:
    """Not at the top, so that the driver and Ray Train's controller need not load torch."""
    forbid_hub_kernels()
    with gc_paused():
        importlib.import_module("finetune_runtime.engine.trainer")
        importlib.import_module("transformers.modeling_layers")  # most of what loading a model imports


class _Worker:
    def __init__(self, channel: ControlClient, stop_signal: StopSignal, rank: int) -> None:
        self._channel, self._stop_signal, self._rank = channel, stop_signal, rank
        self._thread_id = threading.get_ident()
        self._group: DistContext | None = None
        self._done = False

    def run(self, config: TrainConfig, hardware: Hardware) -> None:
        self._channel.send(WorkerStarted(rank=self._rank, host=socket.gethostname()))
        shutdown = in_background(self._exit_on_shutdown)
        in_background(self._forward_stop_signal)
        in_background(self._forward_heartbeat)
        end: TrainResult | AttemptEnded | None
        try:
            end = self._train(config, hardware)
        except JobError as error:
            end = AttemptEnded(reason=error.reason, message=error.message)
        except Exception as error:
            log.debug("Rank %d failed.", self._rank, exc_info=True)
            message = f"Rank {self._rank} failed: {type(error).__name__}: {error}"
            cause = storage_error(error) if is_full(error) else JobError(Reason.TRAINING_ERROR, message)
            end = AttemptEnded(reason=cause.reason, message=cause.message)
        self._done = True
        if end:
            self._channel.send(end)
        shutdown.join()  # keeps this pod until rank 0 has saved and the driver has recorded it

    def _train(self, config: TrainConfig, hardware: Hardware) -> TrainResult | AttemptEnded | None:
        """Only rank 0 knows when the last save is complete, so only it tells how training ended."""
        load_engine()
        import torch

        from finetune_runtime.engine.memory.budget import out_of_gpu_memory
        from finetune_runtime.engine.trainer import Trainer
        from finetune_runtime.workers.process_group import join_group

        config.model.scratch.mkdir(parents=True, exist_ok=True)  # the driver's is in another pod
        self._group = join_group(self._rank, hardware.processes, hardware.uses_gpus, hardware.threads)
        try:
            trained = Trainer(
                config, self._group, self._channel.send, self._must_stop, self._channel.should_continue
            ).run()
        except torch.OutOfMemoryError as error:
            raise out_of_gpu_memory("The model and its optimizer do not fit in the GPU's memory.") from error
        if not self._group.is_main:
            return None
        return trained or AttemptEnded(reason=Reason.STOPPED, message="Saved and stopped.")

    def _exit_on_shutdown(self) -> None:
        self._channel.wait_for_shutdown(self._stack_dump)
        if not self._done:
            os._exit(1)  # the run folder may soon be another attempt's

    def _must_stop(self) -> bool:
        return self._channel.told_to_stop or self._stop_signal.is_set()

    def _forward_stop_signal(self) -> None:
        while not self._done:
            if self._stop_signal.is_set():
                return self._channel.send(StopSignalled())
            time.sleep(0.1)
        return None

    def _forward_heartbeat(self) -> None:
        sent = heartbeat.last_beat()
        while not self._done:
            time.sleep(_HEARTBEAT_SECONDS)
            if sent != (sent := heartbeat.last_beat()):
                self._channel.send(Heartbeat(silent_seconds=max(0, sent[0] - time.monotonic())))

    def _stack_dump(self) -> StackDump:
        stack = "".join(traceback.format_stack(sys._current_frames()[self._thread_id]))
        return StackDump(
            rank=self._rank, collectives=self._group.collectives if self._group else -1, stack=stack
        )


class _Forwarder(logging.Handler):
    def __init__(self, channel: ControlClient) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send(LogMessage(logger=record.name, level=record.levelno, text=self.format(record)))
