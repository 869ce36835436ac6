"""The work of a job without a sweep: one group of workers trains one model."""

import logging
from dataclasses import dataclass, replace

from finetune_api.reasons import Reason
from finetune_runtime.driver.attempt import Run
from finetune_runtime.driver.recorder import Journal
from finetune_runtime.driver.setup import make_plan
from finetune_runtime.driver.worker_monitor import Supervisor
from finetune_runtime.engine.events import (
    Advanced,
    Chosen,
    Ended,
    Event,
    Logged,
    Measured,
    Noticed,
    Plan,
    Saved,
    Trained,
    Trying,
)
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.reporting.trackers.group import Trackers, trackers_for
from finetune_runtime.run_folder.dataset import Prepared
from finetune_runtime.run_folder.layout import Result
from finetune_runtime.workers.worker import Hardware
from finetune_runtime.workers.worker_group import Launch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Means:
    """What a built-in task works with."""

    inputs: Inputs
    hardware: Hardware
    prepared: Prepared | None = None
    """The rows, if the caller has encoded them already."""
    spread: bool = False
    """Whether Ray has more than one machine."""

    def plan(self, run: Run, attempt: int) -> Plan:
        plan = make_plan(self.inputs, run.folder, attempt, run.resume_from, self.prepared, self.spread)
        return replace(plan, cache_key=run.cache_key)


class Training:
    _supervisor: Supervisor
    _trackers: Trackers

    def __init__(self, means: Means, launch: Launch) -> None:
        self._means, self._launch = means, launch

    def do(self, run: Run, journal: Journal) -> Result | Ended:
        spec, self._journal = self._means.inputs.spec, journal
        self._supervisor = Supervisor(self._launch, self._means.hardware, spec.limits, run.notice, self._note)
        self._trackers = trackers_for(run.folder, spec, run.name, journal.began)
        end = self._supervisor.run(lambda: self._means.plan(run, journal.attempt.number))
        self._trackers.close(end.reason if isinstance(end, Ended) else Reason.COMPLETED)
        if isinstance(end, Ended):
            return end
        assert self._supervisor.plan
        return result_of(self._supervisor.plan, end)

    def release(self, linger_seconds: float) -> None:
        self._supervisor.dismiss()
        self._supervisor.await_workers(linger_seconds)

    def _note(self, event: Event) -> None:
        match event:
            case Advanced():
                self._journal.advance(event.stage, event.progress)
            case Trying():
                self._journal.optimizing()
            case Chosen():
                self._journal.chosen(event.execution)
            case Measured():
                self._trackers.add(event.points)
            case Saved():
                log.info("Saved step %d.", event.checkpoint.step)
                self._journal.saved(event.checkpoint)
            case Noticed():
                self._journal.stopping()
            case Logged():
                logging.getLogger(event.logger).log(event.level, "%s", event.text)


def result_of(plan: Plan, trained: Trained) -> Result:
    dataset = plan.encoded.dataset
    return Result(
        steps=trained.steps,
        resumed_from_step=plan.checkpoint.step if plan.checkpoint else 0,
        stopped_early=trained.stopped_early,
        best_step=trained.best.step,
        rows=dataset.rows,
        truncated=dataset.truncated,
        skipped=dataset.skipped,
        ignored_files=dataset.ignored_files,
        labels=list(dataset.labels) if dataset.labels else None,
        metrics=trained.best.metrics,
        execution=trained.execution,
        published=plan.spec.publish.repo if plan.spec.publish else None,
    )
