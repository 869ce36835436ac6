"""Watches the workers of an attempt or a trial until they finish, are evicted, die or stall."""

import logging
import queue
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from finetune_api.reasons import RETRYABLE, Reason
from finetune_api.spec import Limits
from finetune_runtime.driver.step_down import blame_path, execution_record_so_far
from finetune_runtime.driver.supervision import NOTHING_TO_SAVE, POLL_SECONDS, supervise
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.events import (
    AttemptEnded,
    Event,
    Heartbeat,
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
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.stop_signal import StopSignal
from finetune_runtime.utils.threads import in_background
from finetune_runtime.workers.worker import Hardware
from finetune_runtime.workers.worker_group import Launch, WorkerGroup

log = logging.getLogger(__name__)

ANSWER_SECONDS = 3
_WITH_NOTHING_TO_SAVE = (Reason.PREPARING, Reason.OPTIMIZING, Reason.EXPORTING)
_SLOW_STAGES = (Reason.PREPARING, Reason.EXPORTING)


class WorkerMonitor:
    def __init__(
        self,
        launch: Launch,
        hardware: Hardware,
        limits: Limits,
        stop_signal: StopSignal,
        notify: Notify,
        should_continue: Callable[[Validation], bool] = lambda _: True,
    ) -> None:
        self._hardware, self._limits, self._stop_signal = hardware, limits, stop_signal
        self._notify, self._should_continue = notify, should_continue
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._workers = WorkerGroup(launch, hardware, stop_signal, self._events.put)
        self._hosts: dict[int, str] = {}
        self._stage = Reason.PREPARING
        self._signalled = False
        self._heard_at = time.monotonic()

    def run(self, config: TrainConfig) -> TrainResult | AttemptEnded:
        config = replace(config, execution_record=execution_record_so_far(config))
        self._heard_at = time.monotonic()
        self._thread = in_background(self._workers.train, config)
        end = supervise(self, self._stop_signal)
        if isinstance(end, AttemptEnded):
            with suppress(OSError):  # the attempt's own end is reported then
                end = blame_path(config, end, self._stage)
        if isinstance(end, AttemptEnded) and end.reason == Reason.PATH_FAILED:
            log.warning("%s", end.message)
        return end

    def shutdown(self, linger_seconds: float) -> None:
        self._workers.channel.shutdown()
        if self._hosts:
            self._thread.join(linger_seconds)

    def poll(self) -> TrainResult | AttemptEnded | None:
        heartbeat.beat("using the run folder")
        for event in self._receive(POLL_SECONDS):
            if isinstance(event, TrainResult):
                return event
            if isinstance(event, AttemptEnded):
                return self._root_cause(event)
        return None

    def stop(self) -> AttemptEnded | None:
        if not self._signalled:
            self._signalled = True
            self._workers.channel.ask_to_stop()
            self._notify(StopSignalled())
        return NOTHING_TO_SAVE if self._stage in _WITH_NOTHING_TO_SAVE else None

    def last_sign(self) -> tuple[float, int]:
        limits = self._limits
        return self._heard_at, limits.start_seconds if self._stage in _SLOW_STAGES else limits.stall_seconds

    def _receive(self, seconds: float) -> Iterator[Event]:
        """The events of the next few seconds, each after it has been taken note of."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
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
                self._workers.channel.answer_should_continue(self._should_continue(event.validation))
            case Heartbeat():
                self._heard_at = time.monotonic() + event.silent_seconds
            case StopSignalled():
                self._stop_signal.set()  # one pod's eviction ends the attempt, so all others save too
                return
        self._notify(event)

    def _root_cause(self, first: AttemptEnded) -> AttemptEnded:
        """One rank's end makes the others fail too, and their errors may arrive before its own."""
        if first.reason not in (Reason.WORKER_LOST, Reason.TRAINING_ERROR):
            return first
        ends = [first, *(event for event in self._receive(ANSWER_SECONDS) if isinstance(event, AttemptEnded))]
        cause = min(ends, key=lambda end: (end.reason in RETRYABLE, end.reason == Reason.TRAINING_ERROR))
        if self._stop_signal.is_set() and cause.reason in RETRYABLE:
            return AttemptEnded(reason=Reason.STOPPED, message="Evicted before the save was whole.")
        return cause

    def explain_stall(self, seconds: int) -> AttemptEnded:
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
