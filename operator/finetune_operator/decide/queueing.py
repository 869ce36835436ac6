"""A job that holds no quota: why not, in the user's terms."""

import re
from dataclasses import replace

from finetune_api.reasons import Reason
from finetune_api.status import Phase
from finetune_operator.decide.observed import (
    Action,
    Observed,
    Patch,
    PhaseResult,
    condition,
    is_true,
    nested_get,
)
from finetune_operator.kinds import RAYJOBS, WORKLOADS
from finetune_operator.render.names import QUEUE_LABEL, queue_labels

# Tells our deactivation of a Workload from Kueue's or an administrator's, which is not ours to undo.
SUSPENDED_ANNOTATION = "finetune.dev/suspended"

_KUEUE_PATIENCE_SECONDS = 60


def holds_quota(observed: Observed) -> bool:
    status = nested_get(observed.workload, "status")
    return is_true(status, "Admitted") and not is_true(status, "Evicted")


def is_deactivated(observed: Observed) -> bool:
    return nested_get(observed.workload, "spec", "active") is False


def decide_suspended(observed: Observed) -> PhaseResult:
    actions = _follow_queue(observed) or ()
    if observed.workload and not is_deactivated(observed):
        actions += (_set_active(observed, False),)
    return PhaseResult(
        Phase.SUSPENDED, Reason.SUSPENDED, "Clear spec.suspend to queue the job again.", actions
    )


def decide_deactivated(observed: Observed) -> PhaseResult:
    moves = _follow_queue(observed)
    if nested_get(observed.workload, "metadata", "annotations", SUSPENDED_ANNOTATION):
        # Not before it has moved, or the old queue might admit it.
        actions = () if moves is None else (*moves, _set_active(observed, True))
        return PhaseResult(Phase.QUEUED, Reason.SUBMITTED, "Queueing again.", actions)
    evicted = condition(nested_get(observed.workload, "status"), "Evicted")
    name = nested_get(observed.workload, "metadata", "name")
    cause = evicted.get("message") or "The workload is deactivated"
    message = f"Kueue: {cause}. To queue the job again, set spec.active to true in Workload {name}."
    return PhaseResult(Phase.SUSPENDED, Reason.DEACTIVATED, message, moves or ())


def is_past_deadline(observed: Observed) -> bool:
    status = nested_get(observed.workload, "status")
    causes = (condition(status, kind) for kind in ("DeactivationTarget", "Evicted"))
    return any(
        c.get("status") == "True" and c["reason"].endswith("MaximumExecutionTimeExceeded") for c in causes
    )


def decide_queued(observed: Observed) -> PhaseResult:
    return replace(_why_queued(observed), actions=_follow_queue(observed) or ())


def _follow_queue(observed: Observed) -> tuple[Action, ...] | None:
    """What brings a change of spec.queue to Kueue. None while the old queue's quota is still held."""
    rayjob, workload = observed.rayjob, observed.workload
    wanted = queue_labels(observed.job, observed.settings)
    actions: tuple[Action, ...] = ()
    if rayjob and not wanted.items() <= rayjob["metadata"]["labels"].items():
        actions += (Patch(RAYJOBS, rayjob, {"metadata": {"labels": wanted}}),)
    # Kueue itself passes the label on only to a Workload that it has not evicted.
    if workload and nested_get(workload, "spec", "queueName") != wanted[QUEUE_LABEL]:
        actions += (Patch(WORKLOADS, workload, {"spec": {"queueName": wanted[QUEUE_LABEL]}}),)
    is_free = nested_get(rayjob, "spec", "suspend") and not is_true(
        nested_get(workload, "status"), "QuotaReserved"
    )
    return actions if is_free or not actions else None


def _why_queued(observed: Observed) -> PhaseResult:
    if not observed.kueue_installed:
        message = "This cluster has no Kueue Workloads (v1beta2). Install Kueue 0.17 or later."
        return _queued(Reason.KUEUE_NOT_INSTALLED, message, recheck_seconds=5)
    if not observed.priority_exists:
        priority = observed.job.spec.queue.priority
        message = f"There is no WorkloadPriorityClass {priority}. Change spec.queue.priority."
        return _queued(Reason.PRIORITY_NOT_FOUND, message, recheck_seconds=5)
    if observed.workload is None:
        created = nested_get(observed.rayjob, "metadata", "creationTimestamp")
        age = observed.seconds_since(created)
        if observed.last_taken and observed.last_taken[0] <= created:  # Kueue may be busy with older ones
            age = min(age, observed.seconds_since(observed.last_taken[1]))
        if age < _KUEUE_PATIENCE_SECONDS:
            return _queued(
                Reason.SUBMITTED, "Waiting for Kueue to take the job.", _KUEUE_PATIENCE_SECONDS - age
            )
        message = "Kueue has not taken the job. Check that it runs, with its ray.io/rayjob integration on."
        return _queued(Reason.KUEUE_NOT_INSTALLED, message)

    status = nested_get(observed.workload, "status")
    if is_true(status, "QuotaReserved") and not is_true(status, "Evicted"):
        pending = [
            check for check in nested_get(status, "admissionChecks") or [] if check["state"] != "Ready"
        ]
        if not pending:  # Kueue lists the checks, or admits the job, in a later write
            return _queued(Reason.WAITING_FOR_QUOTA, "Quota is reserved. Waiting for Kueue to admit the job.")
        checks = "; ".join(
            f"{check['name']} is {check['state']} {check.get('message', '')}" for check in pending
        )
        return _queued(
            Reason.WAITING_FOR_ADMISSION_CHECK, f"Quota is reserved. Waiting for admission: {checks}"
        )
    queue = nested_get(observed.rayjob, "metadata", "labels", QUEUE_LABEL)
    said = "" if is_true(status, "QuotaReserved") else condition(status, "QuotaReserved").get("message", "")
    if misconfigured := _misconfiguration(queue, said):
        return misconfigured
    if is_true(status, "Evicted") and not condition(status, "Evicted")["reason"].startswith("Deactivated"):
        cause = condition(status, "Evicted")["message"]
        return _queued(
            Reason.PREEMPTED, f"Waiting in queue {queue} to continue from the last save. Kueue: {cause}"
        )
    return _queued(
        Reason.WAITING_FOR_QUOTA, f"Waiting for quota in queue {queue}." + (f" Kueue: {said}" if said else "")
    )


def _misconfiguration(queue: str, said: str) -> PhaseResult | None:
    """Kueue gives one reason, Pending, for a wait that will end and for one that never will."""
    if re.search(r"Queue \S+ (doesn't exist|not found|is terminating or missing)", said):
        return _queued(Reason.QUEUE_NOT_FOUND, f"{said}. Change spec.queue.name, or have the queue created.")
    if re.search(r"Queue \S+ is (inactive|stopped)", said):
        return _queued(Reason.QUEUE_INACTIVE, f"{said}. Ask its administrator, or change spec.queue.name.")
    busy = set(re.findall(r"insufficient unused quota for \S+ in flavor ([^\s,]+)", said))
    too_small = set(re.findall(r"insufficient quota for \S+ in flavor ([^\s,]+)", said))
    if busy - too_small:
        return None
    remedy = "Choose another queue, or apply the job with another spec.compute."
    if too_small or "unavailable in ClusterQueue" in said:
        message = f"The job asks for more than queue {queue} can ever give. {remedy} Kueue: {said}"
        return _queued(Reason.EXCEEDS_QUEUE_CAPACITY, message)
    if "untolerated taint" in said or "node affinity" in said:
        return _queued(
            Reason.NO_MATCHING_HARDWARE, f"Queue {queue} has no such hardware. {remedy} Kueue: {said}"
        )
    return None


def _queued(reason: Reason, message: str, recheck_seconds: float | None = None) -> PhaseResult:
    return PhaseResult(Phase.QUEUED, reason, message, recheck_seconds=recheck_seconds)


def _set_active(observed: Observed, active: bool) -> Patch:
    assert observed.workload
    annotations = {SUSPENDED_ANNOTATION: None if active else "true"}
    return Patch(
        WORKLOADS, observed.workload, {"metadata": {"annotations": annotations}, "spec": {"active": active}}
    )
