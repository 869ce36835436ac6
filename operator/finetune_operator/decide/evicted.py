"""A job whose admission Kueue has ended: whether it waits, is queued anew, or has failed."""

import re

from finetune_api.reasons import Reason
from finetune_api.status import Phase, Status
from finetune_operator.decide.admitted import fail_to_start, start_seconds_left
from finetune_operator.decide.observed import Observed, PhaseResult, condition
from finetune_operator.decide.requeue import requeue

_PROVISIONER = "kueue.x-k8s.io/provisioning-request"
_NOT_READY = "Kueue took the quota back, since the pods were not ready in time, and will admit the job again."
_PREEMPTORS = {
    "InClusterQueue": "it has a higher priority",
    "InCohortReclamation": "its queue took back quota that it had lent",
    "InCohortReclaimWhileBorrowing": "it has a higher priority",
    "InCohortFairSharing": "its queue has had less than its share",
}
_LEAST_SECONDS = 60
"""Less of a limit than this, or than a tenth of it, is not worth another admission."""


def decide_evicted(observed: Observed, status: Status, queue: str) -> PhaseResult | None:
    """None unless Kueue will admit the same Workload again by itself."""
    evicted = condition(observed.workload_status, "Evicted")
    if evicted.get("status") != "True" or evicted["reason"].startswith("Deactivated"):
        return None
    if evicted["reason"] == "PodsReadyTimeout":
        return _decide_not_ready(observed, status)
    if evicted["reason"] == "AdmissionCheck":
        message = f"Waiting in queue {queue} for another try. Kueue: {evicted['message']}"
        return PhaseResult(Phase.QUEUED, Reason.WAITING_FOR_ADMISSION_CHECK, message)
    waiting = f"Waiting in queue {queue} to continue from the last save."
    if status.reason == Reason.PREEMPTED and waiting in (status.message or ""):
        return PhaseResult(Phase.QUEUED, Reason.PREEMPTED, status.message or "")  # the preemptor may be gone
    if evicted["reason"] != "Preempted":
        return PhaseResult(Phase.QUEUED, Reason.PREEMPTED, f"{waiting} Kueue: {evicted['message']}")
    why = _PREEMPTORS.get(condition(observed.workload_status, "Preempted").get("reason", ""))
    cause = f"Preempted by {observed.preemptor or 'another job'}" + (f", as {why}" if why else "")
    return PhaseResult(Phase.QUEUED, Reason.PREEMPTED, f"{cause}. {waiting}")


def decide_without_nodes(observed: Observed) -> PhaseResult | None:
    """Kueue deactivates for good a Workload that got no nodes, or whose nodes' time is over."""
    evicted, controllers = condition(observed.workload_status, "Evicted"), observed.check_controllers
    said, reason = evicted.get("message", ""), evicted.get("reason")
    if reason == "DeactivatedDueToRequeuingLimitExceeded":
        return requeue(observed, Reason.PODS_NOT_READY, f"The pods were not ready in time. Kueue: {said}.")
    # The checks are reset by then, and only the message says which one was rejected.
    rejected = {
        controller for name, controller in controllers.items() if name in re.findall(r"[-.\w]+", said)
    }
    if reason == "DeactivatedDueToAdmissionCheck" and rejected == {_PROVISIONER}:
        cause = f"The job's nodes were not provisioned, or their time is over. Kueue: {said}."
        return requeue(observed, Reason.NODES_NOT_PROVISIONED, cause)
    return None


def decide_deadline(observed: Observed, status: Status) -> PhaseResult | None:
    """None before it. Kueue keeps the time, also with the operator down, but counts the wait for nodes."""
    limit, usage = observed.job.spec.limits.running_seconds or 0, status.usage
    left = limit - usage.running_seconds if usage else limit
    causes = (condition(observed.workload_status, kind) for kind in ("DeactivationTarget", "Evicted"))
    if any(
        c.get("status") == "True" and c["reason"].endswith("MaximumExecutionTimeExceeded") for c in causes
    ):
        if usage and min(left, usage.seconds_without_nodes) > _least(limit):
            cause = f"The job waited for nodes, and has {left} s of its running time left."
            return requeue(observed, Reason.RESTARTING, cause)
    elif not (limit and left <= 0 and observed.rayjob is None):
        return None
    if observed.pods:
        return PhaseResult(Phase.RUNNING, Reason.STOPPING, "Out of time: saving the current step.")
    message = f"The job ran for its {limit} s (spec.limits.runningSeconds)."
    return PhaseResult(Phase.FAILED, Reason.DEADLINE_EXCEEDED, message)


def _decide_not_ready(observed: Observed, status: Status) -> PhaseResult:
    """Kueue would try for ever, so the start's clock goes on across its rounds."""
    if status.reason == Reason.PODS_NOT_READY:
        return PhaseResult(Phase.QUEUED, Reason.PODS_NOT_READY, status.message or "")
    is_explained = status.phase == Phase.STARTING and status.reason not in (
        Reason.STARTING_PODS,
        Reason.RESTARTING,
    )
    obstacle = (Reason(status.reason or ""), status.message or "") if is_explained else None
    is_spent = start_seconds_left(observed, status) <= _least(observed.job.spec.limits.start_seconds)
    if is_spent and status.reason != Reason.UNSCHEDULABLE:
        return fail_to_start(observed, obstacle)
    return PhaseResult(Phase.QUEUED, Reason.PODS_NOT_READY, f"{_NOT_READY} {obstacle[1] if obstacle else ''}")


def _least(limit: int) -> float:
    return min(_LEAST_SECONDS, limit / 10)
