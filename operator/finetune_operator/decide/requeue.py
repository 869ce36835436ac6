"""What passes never ends a job. It gives its quota back, waits, and goes on with a new RayJob."""

from datetime import timedelta

from finetune_api.protocol import Outcome
from finetune_api.reasons import MAX_MESSAGE_LENGTH, OUTAGES, Reason, one_line
from finetune_api.status import Phase, Status
from finetune_operator.decide.observed import Observed, PhaseResult, delete
from finetune_operator.kinds import RAYJOBS

_FIRST_PAUSE_SECONDS = 60


def requeue(observed: Observed, reason: Reason | str, cause: str) -> PhaseResult:
    """Each pause is twice the last, up to the time for which a job may wait for nodes."""
    pause = min(_FIRST_PAUSE_SECONDS << observed.job.status.requeues, observed.settings.node_wait_seconds)
    time = observed.now + timedelta(seconds=pause)
    plan = f" The job has given its quota back, and is queued again at {time:%H:%M:%S} UTC."
    message = one_line(cause)[: MAX_MESSAGE_LENGTH - len(plan)] + plan
    return PhaseResult(Phase.QUEUED, reason, message, delete(RAYJOBS, observed.rayjob), pause, False, time)


def decide_pausing(observed: Observed) -> PhaseResult | None:
    """None unless the pause goes on. It outlasts the old RayJob, whose state says nothing any more."""
    status = observed.job.status
    left = -observed.seconds_since(status.requeue_time)
    if status.requeue_time is None or (observed.rayjob is None and (left <= 0 or observed.job.spec.suspend)):
        return None
    actions, recheck = delete(RAYJOBS, observed.rayjob), left if left > 0 else None
    return PhaseResult(
        Phase.QUEUED, status.reason or "", status.message or "", actions, recheck, False, status.requeue_time
    )


def passing_reason(outcome: Outcome, status: Status) -> Reason | str | None:
    """None if the outcome is final. A run folder that has worked before is down, and not misnamed."""
    if outcome.reason in OUTAGES:
        return outcome.reason
    if outcome.reason == Reason.RAYJOB_FAILED and status.attempts:
        return Reason.RESTARTING
    checked = any(found.type == "Checked" and found.status == "True" for found in status.conditions)
    if outcome.reason == Reason.OUTPUT_NOT_WRITABLE and (status.attempts or checked):
        return Reason.STORAGE_ERROR
    return None
