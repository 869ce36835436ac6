"""The ordered cases. The first that applies gives the job's phase."""

from dataclasses import dataclass, replace

from finetune_api.job import UPLOADING_ANNOTATION
from finetune_api.protocol import LOG_FILE, MODEL_FOLDER
from finetune_api.reasons import JobError, Reason, one_line
from finetune_api.status import Phase, Status
from finetune_operator.decide import queueing
from finetune_operator.decide.admitted import decide_admitted
from finetune_operator.decide.conditions import conditions_for
from finetune_operator.decide.counters import update_counters
from finetune_operator.decide.creating import decide_uncreated, decide_uploading
from finetune_operator.decide.evicted import decide_deadline
from finetune_operator.decide.files import decide_files_pod
from finetune_operator.decide.inspection import check_passed, decide_unreported, with_check
from finetune_operator.decide.observed import (
    Action,
    Delete,
    Observed,
    PhaseResult,
    delete,
    is_leaving,
    last_line,
    nested_get,
)
from finetune_operator.decide.pods import decide_killed
from finetune_operator.decide.requeue import decide_pausing, passing_reason, requeue
from finetune_operator.decide.usage import count_usage, seconds_until_count, settle_usage
from finetune_operator.kinds import JOBS, PODS, RAYJOBS
from finetune_operator.render.names import QUEUE_LABEL, child_name, queue_labels, run_folder

_NOT_WORTH_RESUMING = (Reason.LOSS_NOT_FINITE, Reason.TRIALS_FAILED)


@dataclass(frozen=True)
class Decision:
    status: Status
    actions: tuple[Action, ...]
    """To be taken once the status is stored."""
    recheck_seconds: float | None
    throttled: bool = False


def decide(observed: Observed) -> Decision:
    decision = _decide_job(observed)
    actions, again = decide_files_pod(observed, decision.status)
    times = decision.recheck_seconds, again, seconds_until_count(observed, decision.status)
    soonest = min(filter(None, times), default=decision.recheck_seconds)
    return replace(decision, actions=decision.actions + actions, recheck_seconds=soonest)


def _decide_job(observed: Observed) -> Decision:
    job = observed.job
    if job.status.finished:
        status = job.status.replace(observed_generation=job.metadata.generation)
        return _cleanup(observed, status.replace(conditions=conditions_for(status, observed.now)))
    status = update_counters(observed).replace(usage=count_usage(observed))
    try:
        status = status.replace(run_folder=run_folder(job, observed.settings))
        result = with_check(observed, status, _decide_phase(observed, status))
    except JobError as error:
        result = PhaseResult(Phase.FAILED, error.reason, error.message)
    status = settle_usage(observed, _record(observed, status, result))
    return (
        _cleanup(observed, status)
        if status.finished
        else Decision(status, result.actions, result.recheck_seconds, result.throttled)
    )


def _decide_phase(observed: Observed, status: Status) -> PhaseResult:
    spec, rayjob = observed.job.spec, observed.rayjob_status
    state = rayjob.get("jobDeploymentStatus")
    outcome = observed.report and observed.report.outcome
    passing = outcome and passing_reason(outcome, status)

    if outcome and not passing:
        return PhaseResult(
            Phase.SUCCEEDED if outcome.succeeded else Phase.FAILED, outcome.reason, outcome.message
        )
    if result := decide_pausing(observed):
        return result
    if outcome and passing:
        return requeue(observed, passing, outcome.message)
    if state == "Complete":
        return decide_unreported(observed)
    if result := decide_killed(observed, status) or queueing.decide_multikueue(observed):
        return result
    # A driver that dies before it can record an attempt, as in a broken image, is seen only by KubeRay.
    unrecorded = rayjob.get("failed", 0) - (status.attempts[-1].number if status.attempts else 0)
    if state == "ValidationFailed" or (state in ("Retrying", "Failed") and unrecorded > spec.limits.retries):
        cause = last_line(rayjob.get("message", ""))
        return PhaseResult(Phase.FAILED, Reason.RAYJOB_FAILED, f"The RayJob cannot run: {cause}")
    if result := decide_deadline(observed, status):
        return result

    if UPLOADING_ANNOTATION in observed.job.metadata.annotations and observed.rayjob is None:
        return decide_uploading(observed)
    if spec.suspend:
        return queueing.decide_suspended(observed)
    if observed.rayjob is None:
        return decide_uncreated(observed, status)
    if state == "Failed" or is_leaving(observed.rayjob):
        # KubeRay has given up, on a dashboard it cannot reach for one. A new RayJob continues the run.
        return PhaseResult(
            Phase.QUEUED, Reason.SUBMITTED, "Replacing the RayJob.", delete(RAYJOBS, observed.rayjob)
        )
    if queueing.is_deactivated(observed):
        return queueing.decide_deactivated(observed)
    if queueing.holds_quota(observed):
        return decide_admitted(observed, status)
    return queueing.decide_queued(observed, status)


def _record(observed: Observed, status: Status, result: PhaseResult) -> Status:
    job, before = observed.job, status.phase
    outcome = observed.report and observed.report.outcome
    message = result.message
    if result.phase == Phase.FAILED and status.checkpoint and result.reason not in _NOT_WORTH_RESUMING:
        step = status.checkpoint.step
        message += f" To go on from step {step}, name this job in a new one's spec.resumeFrom."
    labels = nested_get(observed.rayjob, "metadata", "labels") or queue_labels(job, observed.settings)
    stopped_by_user = result.reason == Reason.SUSPENDED and before in (Phase.STARTING, Phase.RUNNING)
    begins_pause = result.requeue_time not in (None, status.requeue_time)
    status = status.replace(
        phase=result.phase,
        reason=str(result.reason),
        message=one_line(message),
        phase_time=status.phase_time if result.phase == before else observed.now,
        observed_generation=job.metadata.generation,
        queue=labels.get(QUEUE_LABEL),
        queue_position=observed.position if result.phase == Phase.QUEUED and observed.workload else None,
        suspensions=status.suspensions + stopped_by_user,
        requeues=0 if result.reason == Reason.TRAINING else status.requeues + begins_pause,
        requeue_time=result.requeue_time,
        ray_job=child_name(job) if observed.rayjob or result.reason == Reason.SUBMITTED else status.ray_job,
        resumed_folder=observed.resume_from,
        log=f"{status.run_folder}/{LOG_FILE}" if status.attempts else None,
    )
    if outcome and result.phase == Phase.SUCCEEDED:
        model = f"{status.run_folder}/{MODEL_FOLDER}" if outcome.has_model else None
        status = status.replace(metrics=outcome.metrics or None, cautions=outcome.cautions, model=model)
    passed = None if status.finished else check_passed(observed)
    return status.replace(conditions=conditions_for(status, observed.now, passed))


def _cleanup(observed: Observed, status: Status) -> Decision:
    """Frees whatever a finished job still holds. A RayJob that has ended, or is about to, stays."""
    actions = delete(PODS, observed.inspector)
    state = nested_get(observed.rayjob, "status", "jobDeploymentStatus")
    ending = state == "Running" and status.phase == Phase.SUCCEEDED
    if not (ending or state in ("Complete", "Failed")):
        actions += delete(RAYJOBS, observed.rayjob)

    time_to_live = observed.job.spec.ttl_seconds_after_finished
    if time_to_live is None:
        return Decision(status, actions, None)
    if (left := time_to_live - observed.seconds_since(status.phase_time)) > 0:
        return Decision(status, actions, left)
    return Decision(status, (Delete(JOBS, {"metadata": observed.job.metadata.to_json()}),), None)
