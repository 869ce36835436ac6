"""Watches the workers of an attempt or a trial until they finish, are evicted, die or stall."""

import logging
import queue
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from finetune_api.reasons import RETRYABLE, Reason
from finetune_api.spec import Limits
from finetune_runtime.driver.retry_policy import classify_error
from finetune_runtime.driver.step_down import blame_path, execution_record_so_far
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.events import (
    AttemptEnded,
    Event,
    Notify,
    PathCheckStarted,
    ProgressUpdate,
    StackDump,
    StopSignalled,
    TrainResult,
    ValidationFinished,
    WorkerStarted,
)
from finetune_runtime.run_folder.checkpoints import Validation
from finetune_runtime.storage.errors import storage_errors
from finetune_runtime.utils.stop_signal import StopSignal
from finetune_runtime.utils.threads import in_background
from finetune_runtime.workers.worker import Hardware
from finetune_runtime.workers.worker_group import Launch, WorkerGroup

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
ANSWER_SECONDS = 3
_NOTHING_TO_SAVE = (Reason.PREPARING, Reason.OPTIMIZING, Reason.EXPORTING)
_SLOW_STAGES = (Reason.PREPARING, Reason.EXPORTING)


class WorkerMonitor:
    def __init__(
        self,
        launch: Launch,
        hardware: Hardware,
        limits: Limits,
        stop_signal: StopSignal,
        notify: Notify,
        judge: Callable[[Validation], bool] = lambda _: True,
    ) -> None:
        self._hardware, self._limits, self._stop_signal = hardware, limits, stop_signal
        self._notify, self._judge = notify, judge
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._workers = WorkerGroup(launch, hardware, stop_signal, self._events.put)
        self._hosts: dict[int, str] = {}
        self._stage = Reason.PREPARING
        self._signalled = False
        self._heard_at: float | None = None
        self.config: TrainConfig | None = None

    def run(self, build_train_config: Callable[[], TrainConfig]) -> TrainResult | AttemptEnded:
        """The work is done in another thread, so that an eviction never waits for data or for Ray."""
        self._thread = in_background(self._work, build_train_config)
        end = self._await_end()
        if isinstance(end, AttemptEnded) and self.config:
            with suppress(OSError):  # the attempt's own end is reported then
                end = blame_path(self.config, end, self._stage)
        if isinstance(end, AttemptEnded) and end.reason == Reason.PATH_FAILED:
            log.warning("%s", end.message)
        return end

    def shutdown(self) -> None:
        self._workers.channel.shutdown()

    def await_workers(self, seconds: float) -> None:
        if self._hosts:
            self._thread.join(seconds)

    def _await_end(self) -> TrainResult | AttemptEnded:
        while True:
            for event in self._receive(POLL_SECONDS):
                if isinstance(event, TrainResult):
                    return event
                if isinstance(event, AttemptEnded):
                    return self._root_cause(event)
            if self._signalled and self._stage in _NOTHING_TO_SAVE:
                return AttemptEnded(reason=Reason.STOPPED, message="Stopped with nothing to save.")
            limit = self._limits.start_seconds if self._stage in _SLOW_STAGES else self._limits.stall_seconds
            if self._heard_at is not None and time.monotonic() - self._heard_at > limit:
                return self._diagnose_stall(limit)

    def _work(self, build_train_config: Callable[[], TrainConfig]) -> None:
        try:
            with storage_errors():
                config = build_train_config()
                self.config = replace(config, execution_record=execution_record_so_far(config))
                self._heard_at = time.monotonic()
                self._workers.train(self.config)
        except Exception as error:
            self._events.put(classify_error(error))

    def _receive(self, seconds: float) -> Iterator[Event]:
        """The events of the next few seconds, each after it has been taken note of."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if self._stop_signal.is_set():
                self._note(StopSignalled())
            try:
                event = self._events.get(timeout=min(left, POLL_SECONDS))
            except queue.Empty:
                continue
            self._note(event)
            yield event

    def _note(self, event: Event) -> None:
        match event:
            case WorkerStarted():
                self._hosts[event.rank] = event.host
            case PathCheckStarted():
                self._stage, self._heard_at = Reason.OPTIMIZING, time.monotonic()
            case ProgressUpdate():
                self._stage, self._heard_at = event.stage, time.monotonic()
            case ValidationFinished():
                self._workers.channel.answer_should_continue(self._judge(event.validation))
            case StopSignalled() if self._signalled:
                return
            case StopSignalled():
                self._signalled = True
                self._workers.channel.ask_to_stop()
        self._notify(event)

    def _root_cause(self, first: AttemptEnded) -> AttemptEnded:
        """One rank's end makes the others fail too, and their errors may arrive before its own."""
        if first.reason not in (Reason.WORKER_LOST, Reason.TRAINING_ERROR):
            return first
        ends = [first, *(event for event in self._receive(ANSWER_SECONDS) if isinstance(event, AttemptEnded))]
        cause = min(ends, key=lambda end: (end.reason in RETRYABLE, end.reason == Reason.TRAINING_ERROR))
        if self._signalled and cause.reason in RETRYABLE:
            return AttemptEnded(reason=Reason.STOPPED, message="Evicted before the save was whole.")
        return cause

    def _diagnose_stall(self, seconds: int) -> AttemptEnded:
        self._workers.channel.request_stack_dumps()
        answers = {
            event.rank: event for event in self._receive(ANSWER_SECONDS) if isinstance(event, StackDump)
        }
        for rank, answer in sorted(answers.items()):
            log.debug("Rank %d on %s is at:\n%s", rank, self._hosts[rank], answer.stack)
        furthest = max((answer.collectives for answer in answers.values()), default=0)
        late = []
        for rank in range(self._hardware.processes):
            if rank not in self._hosts:
                late.append(f"rank {rank} never started")
            elif rank not in answers:
                late.append(f"rank {rank} on {self._hosts[rank]} does not answer")
            elif answers[rank].collectives < furthest:
                late.append(f"rank {rank} on {self._hosts[rank]} did not arrive")
        hosts = ", ".join(sorted(set(self._hosts.values())))
        cause = (
            "; ".join(late)
            or f"all ranks are at the same point; check the storage and the network of {hosts}"
        )
        return AttemptEnded(reason=Reason.STALLED, message=f"No progress for {seconds} s: {cause}.")
