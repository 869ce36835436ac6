"""Folds reports and Kueue's counts into the status. Either may be stale or repeated."""

from datetime import datetime

from finetune_api.protocol import ProgressReport
from finetune_api.status import Attempt, Status
from finetune_operator.decide.observed import Observed, condition, nested_get

_BEFORE_THE_START = ("PodsReadyTimeout", "AdmissionCheck")
_DRAINS = ("EvictionByEvictionAPI", "TerminationByKubelet", "PreemptionByScheduler")


def update_counters(observed: Observed) -> Status:
    status, report = _count_drain(observed), observed.report or ProgressReport()
    evictions = nested_get(observed.workload_status, "schedulingStats", "evictions") or []
    deactivations = sum(e["count"] for e in evictions if e["reason"].startswith("Deactivated"))
    # The driver misses an eviction that comes before it starts, and an absent operator misses a drain.
    preempted = (e for e in evictions if e["reason"] not in _BEFORE_THE_START)
    seen_here = sum(e["count"] for e in preempted) - deactivations + status.drains
    seen_by_driver = report.stops - max(deactivations, status.suspensions)
    status = status.replace(
        preemptions=max(status.preemptions, seen_here, seen_by_driver),
        retries=max(status.retries, report.retries),
        steps_repeated=max(status.steps_repeated, report.steps_repeated),
    )
    if report.attempts and _age(report.attempts) >= _age(status.attempts):
        status = status.replace(
            attempts=report.attempts,
            progress=report.progress or status.progress,
            execution=report.execution or status.execution,
            trials=report.trials or status.trials,
            checkpoint=report.checkpoint or status.checkpoint,
        )
    return status


def _count_drain(observed: Observed) -> Status:
    """Pods that were there at the last drain belong to that one, however often they are seen."""
    status = observed.job.status
    for pod in observed.pods:
        disruption = condition(pod.get("status"), "DisruptionTarget")
        if disruption.get("status") == "True" and disruption["reason"] in _DRAINS:
            created = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
            if status.last_drain_time is None or created > status.last_drain_time:
                drained = max(created, datetime.fromisoformat(disruption["lastTransitionTime"]))
                status = status.replace(drains=status.drains + 1, last_drain_time=drained)
    return status


def _age(attempts: list[Attempt]) -> tuple[int, bool, int]:
    if not attempts:
        return 0, False, 0
    last = attempts[-1]
    return last.number, last.end_time is not None, last.last_step or 0
