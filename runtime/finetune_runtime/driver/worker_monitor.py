"""Watches the workers of an attempt or a trial until they finish, are evicted, die or stall."""

import logging
import queue
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from finetune_api.reasons import RETRYABLE, Reason
from finetune_api.spec import Limits
from finetune_runtime.driver.retry_policy import ending_of
from finetune_runtime.driver.step_down import blame_path, verdicts_so_far
from finetune_runtime.engine.events import (
    Advanced,
    Arrived,
    Ended,
    Event,
    Noticed,
    Notify,
    Plan,
    Trained,
    Trying,
    Validated,
    Whereabouts,
)
from finetune_runtime.run_folder.checkpoints import Validation
from finetune_runtime.storage.errors import storage_errors
from finetune_runtime.utils.stop_signal import Notice
from finetune_runtime.utils.threads import in_background
from finetune_runtime.workers.worker import Hardware
from finetune_runtime.workers.worker_group import Crew, Launch

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
ANSWER_SECONDS = 3
_NOTHING_TO_SAVE = (Reason.PREPARING, Reason.OPTIMIZING, Reason.EXPORTING)
_SLOW_STAGES = (Reason.PREPARING, Reason.EXPORTING)


class Supervisor:
    def __init__(
        self,
        launch: Launch,
        hardware: Hardware,
        limits: Limits,
        notice: Notice,
        notify: Notify,
        judge: Callable[[Validation], bool] = lambda _: True,
    ) -> None:
        self._hardware, self._limits, self._notice = hardware, limits, notice
        self._notify, self._judge = notify, judge
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._crew = Crew(launch, hardware, notice, self._events.put)
        self._hosts: dict[int, str] = {}
        self._stage = Reason.PREPARING
        self._noticed = False
        self._heard_at: float | None = None
        self.plan: Plan | None = None

    def run(self, make_plan: Callable[[], Plan]) -> Trained | Ended:
        """The work is done in another thread, so that an eviction never waits for data or for Ray."""
        self._thread = in_background(self._work, make_plan)
        end = self._await_end()
        if isinstance(end, Ended) and self.plan:
            with suppress(OSError):  # the attempt's own end is reported then
                end = blame_path(self.plan, end, self._stage)
        if isinstance(end, Ended) and end.reason == Reason.PATH_FAILED:
            log.warning("%s", end.message)
        return end

    def dismiss(self) -> None:
        self._crew.channel.dismiss()

    def await_workers(self, seconds: float) -> None:
        if self._hosts:
            self._thread.join(seconds)

    def _await_end(self) -> Trained | Ended:
        while True:
            for event in self._receive(POLL_SECONDS):
                if isinstance(event, Trained):
                    return event
                if isinstance(event, Ended):
                    return self._root_cause(event)
            if self._noticed and self._stage in _NOTHING_TO_SAVE:
                return Ended(reason=Reason.STOPPED, message="Stopped with nothing to save.")
            limit = self._limits.start_seconds if self._stage in _SLOW_STAGES else self._limits.stall_seconds
            if self._heard_at is not None and time.monotonic() - self._heard_at > limit:
                return self._diagnose_stall(limit)

    def _work(self, make_plan: Callable[[], Plan]) -> None:
        try:
            with storage_errors():
                plan = make_plan()
                self.plan = replace(plan, verdicts=verdicts_so_far(plan))
                self._heard_at = time.monotonic()
                self._crew.train(self.plan)
        except Exception as error:
            self._events.put(ending_of(error))

    def _receive(self, seconds: float) -> Iterator[Event]:
        """The events of the next few seconds, each after it has been taken note of."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if self._notice.given():
                self._note(Noticed())
            try:
                event = self._events.get(timeout=min(left, POLL_SECONDS))
            except queue.Empty:
                continue
            self._note(event)
            yield event

    def _note(self, event: Event) -> None:
        match event:
            case Arrived():
                self._hosts[event.rank] = event.host
            case Trying():
                self._stage, self._heard_at = Reason.OPTIMIZING, time.monotonic()
            case Advanced():
                self._stage, self._heard_at = event.stage, time.monotonic()
            case Validated():
                self._crew.channel.give_verdict(self._judge(event.validation))
            case Noticed() if self._noticed:
                return
            case Noticed():
                self._noticed = True
                self._crew.channel.ask_to_stop()
        self._notify(event)

    def _root_cause(self, first: Ended) -> Ended:
        """One rank's end makes the others fail too, and their errors may arrive before its own."""
        if first.reason not in (Reason.WORKER_LOST, Reason.TRAINING_ERROR):
            return first
        ends = [first, *(event for event in self._receive(ANSWER_SECONDS) if isinstance(event, Ended))]
        cause = min(ends, key=lambda end: (end.reason in RETRYABLE, end.reason == Reason.TRAINING_ERROR))
        if self._noticed and cause.reason in RETRYABLE:
            return Ended(reason=Reason.STOPPED, message="Evicted before the save was whole.")
        return cause

    def _diagnose_stall(self, seconds: int) -> Ended:
        self._crew.channel.ask_whereabouts()
        answers = {
            event.rank: event for event in self._receive(ANSWER_SECONDS) if isinstance(event, Whereabouts)
        }
        for rank, answer in sorted(answers.items()):
            log.debug("Rank %d on %s is at:\n%s", rank, self._hosts[rank], answer.stack)
        furthest = max((answer.meetings for answer in answers.values()), default=0)
        late = []
        for rank in range(self._hardware.processes):
            if rank not in self._hosts:
                late.append(f"rank {rank} never started")
            elif rank not in answers:
                late.append(f"rank {rank} on {self._hosts[rank]} does not answer")
            elif answers[rank].meetings < furthest:
                late.append(f"rank {rank} on {self._hosts[rank]} did not arrive")
        hosts = ", ".join(sorted(set(self._hosts.values())))
        cause = (
            "; ".join(late)
            or f"all ranks are at the same point; check the storage and the network of {hosts}"
        )
        return Ended(reason=Reason.STALLED, message=f"No progress for {seconds} s: {cause}.")
