"""Runs one attempt and records how it ended."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from finetune_api.pod import Outcome, Report
from finetune_api.reasons import Reason
from finetune_workloads.driver.journal import Journal
from finetune_workloads.driver.outcomes import failure, success
from finetune_workloads.driver.planning import make_plan
from finetune_workloads.driver.supervisor import Supervisor
from finetune_workloads.events import Ended, Plan, Trained
from finetune_workloads.inputs import Inputs
from finetune_workloads.logs import logging_to
from finetune_workloads.notice import Notice
from finetune_workloads.runs.encoded import Prepared
from finetune_workloads.runs.folder import Result, RunFolder
from finetune_workloads.storage.errors import storage_errors
from finetune_workloads.workers.worker import Hardware

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    inputs: Inputs
    folder: RunFolder
    hardware: Hardware
    notice: Notice
    resume_from: RunFolder | None = None
    prepared: Prepared | None = None
    """The rows, if the caller has encoded them already."""
    retries: int | None = None
    """How many faults to survive. None where a person decides whether to try again."""
    spread: bool = False
    """Whether Ray has more than one machine."""


def run_attempt(job: Job, watcher: Callable[[Report], None], linger_seconds: float = 0) -> Report:
    """Needs a connection to Ray. The report has an outcome unless another attempt may follow."""
    with storage_errors(), logging_to(job.folder.log) as flush_log:
        journal = Journal(job.folder.attempts, watcher)
        number = journal.attempt.number
        log.debug("Attempt %d begins on %s.", number, journal.attempt.host)
        supervisor = Supervisor(job.hardware, job.inputs.spec.limits, job.notice, journal)
        try:
            end = supervisor.run(
                lambda: make_plan(job.inputs, job.folder, number, job.resume_from, job.prepared, job.spread)
            )
            if isinstance(end, Trained):
                assert supervisor.plan
                result = _result(supervisor.plan, end)
                job.folder.finish(result)
                outcome: Outcome | None = success(result)
                end = Ended(reason=Reason.COMPLETED, message=success(result).message)
            else:
                outcome = failure(end.reason, end.message, journal.report.retries, job.retries)
            log.debug("Attempt %d ends. %s: %s", number, end.reason, end.message)
            flush_log()  # a successor starts as soon as the end is recorded
            journal.end(end.reason, end.message, outcome)
        finally:
            supervisor.dismiss()
        supervisor.await_workers(linger_seconds)
        return journal.report


def _result(plan: Plan, trained: Trained) -> Result:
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
        published=plan.spec.publish.repo if plan.spec.publish else None,
    )
