"""Counts the time for which a job holds quota, from Kueue's admissions and releases."""

from finetune_api.reasons import Reason
from finetune_api.status import Phase, Status, Usage
from finetune_operator.decide.observed import Observed, condition, is_true, nested_get

_START_ANEW = (Reason.PREEMPTED, Reason.SUSPENDED, Reason.DEACTIVATED)
COUNT_SECONDS = 60
"""A count alone is stored this often. It also goes with any other change of the status."""
_UNSEEN_SECONDS = (
    2 * COUNT_SECONDS
)  # after a longer gap the operator was away, and knows only what Kueue does


def count_usage(observed: Observed) -> Usage | None:
    """Up to now. The time since the last count was spent in the state that the stored status gives."""
    before, uid = observed.job.status, nested_get(observed.workload, "metadata", "uid")
    usage, (total, is_admitted) = before.usage or Usage(), _admitted_seconds(observed)
    if not (before.usage or total or is_admitted):
        return None
    seen = min(int(observed.seconds_since(usage.counted_time)), _UNSEEN_SECONDS)
    if uid != usage.workload_uid:
        added = seen + total
    else:  # Kueue starts again from nothing at the deadline
        added = total - usage.workload_seconds if total >= usage.workload_seconds else seen
    lacked_nodes, compute = before.reason == Reason.UNSCHEDULABLE, observed.job.spec.compute
    was_starting = before.phase == Phase.STARTING and not lacked_nodes
    return Usage(
        seconds=usage.seconds + added,
        gpu_seconds=usage.gpu_seconds + added * compute.gpus * compute.workers,
        accelerator=compute.accelerator or observed.flavor_accelerator or usage.accelerator,
        seconds_without_nodes=usage.seconds_without_nodes + added * lacked_nodes,
        start_seconds=usage.start_seconds + min(added, seen) * was_starting,
        counted_time=observed.now if is_admitted else None,
        workload_uid=uid,
        workload_seconds=total,
    )


def settle_usage(observed: Observed, status: Status) -> Status:
    """Once the phase is decided: stops the clocks that have ended, and holds back a count that can wait."""
    usage, stored = status.usage, observed.job.status
    if usage is None:
        return status
    has_started = observed.rayjob_status.get("jobDeploymentStatus") in ("Running", "Retrying", "Failed")
    if has_started or observed.rayjob is None or status.reason in _START_ANEW:
        usage = usage.replace(start_seconds=0)
    if status.finished:
        usage = usage.replace(counted_time=None)
    if (
        (known := stored.usage)
        and usage.counted_time
        and known.counted_time
        and usage.workload_uid == known.workload_uid
        and observed.seconds_since(known.counted_time) < COUNT_SECONDS
        and status.replace(usage=known) == stored
    ):
        return stored
    return status.replace(usage=usage)


def seconds_until_count(observed: Observed, status: Status) -> float | None:
    counted = status.usage and status.usage.counted_time
    return COUNT_SECONDS - observed.seconds_since(counted) if counted else None


def _admitted_seconds(observed: Observed) -> tuple[int, bool]:
    """Of the current Workload, and whether it is admitted now."""
    status = observed.workload_status
    past: int = status.get("accumulatedPastExecutionTimeSeconds", 0)
    if not is_true(status, "Admitted"):
        return past, False
    since_admission, since_end = (
        observed.seconds_since(condition(status, kind).get("lastTransitionTime"))
        for kind in ("Admitted", "Finished")
    )
    return past + max(0, int(since_admission - since_end)), not is_true(status, "Finished")
