"""What runs in each worker of Ray Train, or in the actor of a trial that has only one."""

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
from finetune_runtime.engine.events import Arrived, Ended, Logged, Noticed, Plan, Trained, Whereabouts
from finetune_runtime.utils.logs import capture_libraries
from finetune_runtime.utils.startup import importing_quickly, keep_freed_memory, tune_process
from finetune_runtime.utils.stop_signal import Notice
from finetune_runtime.utils.threads import in_background
from finetune_runtime.workers.channel import Address, WorkerEnd

if TYPE_CHECKING:
    from finetune_runtime.engine.distributed import Group

log = logging.getLogger(__name__)

_COMPILERS = 4  # by default torch starts one for each core of the node, and each takes memory


@dataclass(frozen=True)
class Hardware:
    processes: int
    """One for each GPU, or for each worker without any."""
    uses_gpus: bool
    threads: int
    driver_host: str = "127.0.0.1"
    environment: dict[str, str] = field(default_factory=dict)


def work(plan: Plan, hardware: Hardware, driver: Address, notice: Notice, rank: int) -> None:
    """Leaves the process fit for another trial."""
    os.environ.update(hardware.environment)
    tune_process()
    if not hardware.uses_gpus:
        keep_freed_memory()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(min(hardware.threads, _COMPILERS)))
    with notice.holding(), closing(WorkerEnd(driver)) as channel:
        capture_libraries(forwarder := _Forwarder(channel))
        _Worker(channel, notice, rank).run(plan, hardware)
        logging.getLogger().removeHandler(forwarder)
    gc.collect()


def load_engine() -> None:
    """Not at the top, so that the driver and Ray Train's controller need not load torch."""
    with importing_quickly():
        importlib.import_module("finetune_runtime.engine.trainer")
        importlib.import_module("transformers.modeling_layers")  # most of what loading a model imports


class _Worker:
    def __init__(self, channel: WorkerEnd, notice: Notice, rank: int) -> None:
        self._channel, self._notice, self._rank = channel, notice, rank
        self._thread_id = threading.get_ident()
        self._group: Group | None = None
        self._done = False

    def run(self, plan: Plan, hardware: Hardware) -> None:
        self._channel.send(Arrived(rank=self._rank, host=socket.gethostname()))
        dismissal = in_background(self._leave_when_dismissed)
        in_background(self._pass_on_notice)
        end: Trained | Ended | None
        try:
            end = self._train(plan, hardware)
        except JobError as error:
            end = Ended(reason=error.reason, message=error.message)
        except Exception as error:
            log.debug("Rank %d failed.", self._rank, exc_info=True)
            message = f"Rank {self._rank} failed: {type(error).__name__}: {error}"
            end = Ended(reason=Reason.TRAINING_ERROR, message=message)
        self._done = True
        if end:
            self._channel.send(end)
        dismissal.join()  # keeps this pod until the leader has saved and the driver has recorded it

    def _train(self, plan: Plan, hardware: Hardware) -> Trained | Ended | None:
        """Only the leader knows when the last save is whole, so only it tells how training ended."""
        load_engine()
        import torch

        from finetune_runtime.engine.step import out_of_gpu_memory
        from finetune_runtime.engine.trainer import Loop
        from finetune_runtime.workers.process_group import join_group

        plan.model.scratch.mkdir(parents=True, exist_ok=True)  # the driver's is in another pod
        self._group = join_group(self._rank, hardware.processes, hardware.uses_gpus, hardware.threads)
        try:
            trained = Loop(
                plan, self._group, self._channel.send, self._must_stop, self._channel.may_go_on
            ).run()
        except torch.OutOfMemoryError as error:
            raise out_of_gpu_memory("The model and its optimizer do not fit in the GPU's memory.") from error
        if not self._group.leads:
            return None
        return trained or Ended(reason=Reason.STOPPED, message="Saved and stopped.")

    def _leave_when_dismissed(self) -> None:
        self._channel.await_dismissal(self._whereabouts)
        if not self._done:
            os._exit(1)  # the run folder may soon be another attempt's

    def _must_stop(self) -> bool:
        return self._channel.told_to_stop or self._notice.given()

    def _pass_on_notice(self) -> None:
        while not self._done:
            if self._notice.given():
                return self._channel.send(Noticed())
            time.sleep(0.1)
        return None

    def _whereabouts(self) -> Whereabouts:
        stack = "".join(traceback.format_stack(sys._current_frames()[self._thread_id]))
        return Whereabouts(rank=self._rank, meetings=self._group.meetings if self._group else -1, stack=stack)


class _Forwarder(logging.Handler):
    def __init__(self, channel: WorkerEnd) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send(Logged(logger=record.name, level=record.levelno, text=self.format(record)))
