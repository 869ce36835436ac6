"""A job that holds no quota: why not, in the user's terms."""

from dataclasses import replace

from finetune_api.reasons import Reason
from finetune_api.status import Phase, Status
from finetune_operator.decide.evicted import decide_evicted, decide_without_nodes
from finetune_operator.decide.observed import (
    Action,
    Observed,
    Patch,
    PhaseResult,
    condition,
    is_true,
    nested_get,
)
from finetune_operator.decide.verdict import explain, reason_for
from finetune_operator.kinds import RAYJOBS, WORKLOADS
from finetune_operator.render.names import QUEUE_LABEL, queue_labels

# Tells our deactivation of a Workload from Kueue's or an administrator's, which is not ours to undo.
SUSPENDED_ANNOTATION = "finetune.dev/suspended"

_KUEUE_PATIENCE_SECONDS = 60
_VERDICT_SECONDS = 3  # in a StrictFIFO queue, only the first job gets one
_MULTIKUEUE = "kueue.x-k8s.io/multikueue"
_HANDING_OVER = "Waiting for Kueue to take the job."


def holds_quota(observed: Observed) -> bool:
    return is_true(observed.workload_status, "Admitted") and not is_true(observed.workload_status, "Evicted")


def decide_multikueue(observed: Observed) -> PhaseResult | None:
    """Another cluster's pods could send no report, and would have no NetworkPolicy."""
    if _MULTIKUEUE not in (
        nested_get(observed.rayjob, "spec", "managedBy"),
        *observed.check_controllers.values(),
    ):
        return None
    queue = nested_get(observed.rayjob, "metadata", "labels", QUEUE_LABEL)
    message = (
        f"Queue {queue} sends its jobs to other clusters through MultiKueue, which is not supported yet."
        " Submit the job to the cluster that has the GPUs, in a queue of its own."
    )
    return PhaseResult(Phase.FAILED, Reason.UNSUPPORTED_QUEUE, message)


def is_deactivated(observed: Observed) -> bool:
    return nested_get(observed.workload, "spec", "active") is False


def decide_suspended(observed: Observed) -> PhaseResult:
    actions = _follow_queue(observed) or ()
    if observed.workload and not is_deactivated(observed):
        actions += (_set_active(observed, False),)
    state = "The job saves, and then its pods stop." if observed.pods else "The job is suspended."
    metadata = observed.job.metadata
    remedy = f"To queue it again, run `finetune resume {metadata.name} -n {metadata.namespace}`."
    return PhaseResult(Phase.SUSPENDED, Reason.SUSPENDED, f"{state} {remedy}", actions)


def decide_deactivated(observed: Observed) -> PhaseResult:
    moves = _follow_queue(observed)
    if nested_get(observed.workload, "metadata", "annotations", SUSPENDED_ANNOTATION):
        # Not before it has moved, or the old queue might admit it.
        actions = () if moves is None else (*moves, _set_active(observed, True))
        return PhaseResult(Phase.QUEUED, Reason.SUBMITTED, "Queueing again.", actions)
    if result := decide_without_nodes(observed):
        return result
    evicted = condition(observed.workload_status, "Evicted")
    name = nested_get(observed.workload, "metadata", "name")
    cause = evicted.get("message") or "The workload is deactivated"
    message = f"Kueue: {cause}. An administrator can queue the job again, by spec.active in Workload {name}."
    return PhaseResult(Phase.SUSPENDED, Reason.DEACTIVATED, message, moves or ())


def decide_queued(observed: Observed, status: Status) -> PhaseResult:
    return replace(_why_queued(observed, status), actions=_follow_queue(observed) or ())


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


def _why_queued(observed: Observed, status: Status) -> PhaseResult:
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
            return _queued(Reason.SUBMITTED, _HANDING_OVER, _KUEUE_PATIENCE_SECONDS - age)
        message = "Kueue has not taken the job. Check that it runs, with its ray.io/rayjob integration on."
        return _queued(Reason.KUEUE_NOT_INSTALLED, message)

    workload = observed.workload_status
    if is_true(workload, "QuotaReserved") and not is_true(workload, "Evicted"):
        pending = [check for check in workload.get("admissionChecks") or [] if check["state"] != "Ready"]
        if not pending:  # Kueue lists the checks, or admits the job, in a later write
            return _queued(Reason.WAITING_FOR_QUOTA, "Quota is reserved. Waiting for Kueue to admit the job.")
        checks = "; ".join(
            f"{check['name']} is {check['state']} {check.get('message', '')}" for check in pending
        )
        return _queued(
            Reason.WAITING_FOR_ADMISSION_CHECK, f"Quota is reserved. Waiting for admission: {checks}"
        )
    queue = nested_get(observed.rayjob, "metadata", "labels", QUEUE_LABEL)
    verdict = observed.verdict or {}
    if (reason := reason_for(verdict)) == Reason.WAITING_FOR_QUOTA:
        if evicted := decide_evicted(observed, status, queue):
            return evicted
        age = observed.seconds_since(nested_get(observed.workload, "metadata", "creationTimestamp"))
        if not (verdict or observed.position) and age < _VERDICT_SECONDS:
            return _queued(Reason.SUBMITTED, _HANDING_OVER, _VERDICT_SECONDS - age)
    return _queued(reason, explain(reason, queue, observed.job.spec.compute, verdict.get("message", "")))


def _queued(reason: Reason, message: str, recheck_seconds: float | None = None) -> PhaseResult:
    return PhaseResult(Phase.QUEUED, reason, message, recheck_seconds=recheck_seconds)


def _set_active(observed: Observed, active: bool) -> Patch:
    assert observed.workload
    annotations = {SUSPENDED_ANNOTATION: None if active else "true"}
    return Patch(
        WORKLOADS, observed.workload, {"metadata": {"annotations": annotations}, "spec": {"active": active}}
    )
