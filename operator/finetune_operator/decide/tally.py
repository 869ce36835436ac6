"""Folds reports and Kueue's counts into the status. Either may be stale or repeated."""

from finetune_api.pod import Report
from finetune_api.status import Attempt, Status
from finetune_operator.decide.observed import Observed, dig


def tally(observed: Observed) -> Status:
    status, report = observed.job.status, observed.report or Report()
    evictions = dig(observed.workload, "status", "schedulingStats", "evictions") or []
    deactivations = sum(e["count"] for e in evictions if e["reason"].startswith("Deactivated"))
    # Kueue does not see a node drain, and the run folder misses an eviction before the driver starts.
    seen_by_kueue = sum(e["count"] for e in evictions) - deactivations
    seen_by_driver = report.stops - max(deactivations, status.suspensions)
    status = status.replace(
        preemptions=max(status.preemptions, seen_by_kueue, seen_by_driver),
        retries=max(status.retries, report.retries),
        steps_repeated=max(status.steps_repeated, report.steps_repeated),
    )
    if report.attempts and _age(report.attempts) >= _age(status.attempts):
        status = status.replace(
            attempts=report.attempts,
            progress=report.progress or status.progress,
            checkpoint=report.checkpoint or status.checkpoint,
        )
    return status


def _age(attempts: list[Attempt]) -> tuple[int, bool, int]:
    if not attempts:
        return 0, False, 0
    last = attempts[-1]
    return last.number, last.end_time is not None, last.last_step or 0
