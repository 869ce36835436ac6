"""The ordered cases. The first that applies gives the job's phase."""

from dataclasses import dataclass, replace

from finetune_api.job import UPLOADING_ANNOTATION
from finetune_api.protocol import LOG_FILE, MODEL_FOLDER
from finetune_api.reasons import JobError, Reason, one_line
from finetune_api.status import Phase, Status
from finetune_operator.decide import queueing
from finetune_operator.decide.admitted import judge_admitted, killed_for_memory
from finetune_operator.decide.conditions import conditions_for
from finetune_operator.decide.counters import tally
from finetune_operator.decide.creating import judge_uncreated, judge_uploading
from finetune_operator.decide.files import tend_files_pod
from finetune_operator.decide.inspection import check_passed, judge_unreported, with_check
from finetune_operator.decide.observed import Action, Delete, Observed, Verdict, delete, dig, last_line
from finetune_operator.kinds import JOBS, PODS, RAYJOBS
from finetune_operator.render.names import QUEUE_LABEL, child_name, queue_labels, run_folder

_NOT_WORTH_RESUMING = (Reason.LOSS_NOT_FINITE, Reason.TRIALS_FAILED)


@dataclass(frozen=True)
class Decision:
    status: Status
    actions: tuple[Action, ...]
    """To be taken once the status is stored."""
    recheck_seconds: float | None
    awaits_room: bool = False


def decide(observed: Observed) -> Decision:
    decision = _decide_job(observed)
    actions, again = tend_files_pod(observed, decision.status)
    soonest = min(filter(None, (decision.recheck_seconds, again)), default=decision.recheck_seconds)
    return replace(decision, actions=decision.actions + actions, recheck_seconds=soonest)


def _decide_job(observed: Observed) -> Decision:
    job = observed.job
    if job.status.finished:
        status = job.status.replace(observed_generation=job.metadata.generation)
        return _tidy_up(observed, status.replace(conditions=conditions_for(status, observed.now)))
    status = tally(observed)
    try:
        status = status.replace(run_folder=run_folder(job, observed.settings))
        verdict = with_check(observed, status, _judge(observed, status))
    except JobError as error:
        verdict = Verdict(Phase.FAILED, error.reason, error.message)
    status = _record(observed, status, verdict)
    return (
        _tidy_up(observed, status)
        if status.finished
        else Decision(status, verdict.actions, verdict.recheck_seconds, verdict.awaits_room)
    )


def _judge(observed: Observed, status: Status) -> Verdict:
    spec, rayjob = observed.job.spec, dig(observed.rayjob, "status") or {}
    state = rayjob.get("jobDeploymentStatus")

    if outcome := observed.report and observed.report.outcome:
        return Verdict(
            Phase.SUCCEEDED if outcome.succeeded else Phase.FAILED, outcome.reason, outcome.message
        )
    if state == "Complete":
        return judge_unreported(observed)
    if victim := killed_for_memory(observed, status):
        message = (
            f"{victim} ran out of its {spec.compute.memory_quantity} of memory. Raise spec.compute.memory."
        )
        return Verdict(Phase.FAILED, Reason.OUT_OF_MEMORY, message)
    # A driver that dies before it can record an attempt, as in a broken image, is seen only by KubeRay.
    unrecorded = rayjob.get("failed", 0) - (status.attempts[-1].number if status.attempts else 0)
    if state == "ValidationFailed" or (state in ("Retrying", "Failed") and unrecorded > spec.limits.retries):
        cause = last_line(rayjob.get("message", ""))
        return Verdict(Phase.FAILED, Reason.RAYJOB_FAILED, f"The RayJob cannot run: {cause}")
    if queueing.is_past_deadline(observed):
        if observed.pods:
            return Verdict(Phase.RUNNING, Reason.STOPPING, "Out of time: saving the current step.")
        message = f"The job ran for its {spec.limits.running_seconds} s (spec.limits.runningSeconds)."
        return Verdict(Phase.FAILED, Reason.DEADLINE_EXCEEDED, message)

    if UPLOADING_ANNOTATION in observed.job.metadata.annotations and observed.rayjob is None:
        return judge_uploading(observed)
    if spec.suspend:
        return queueing.judge_suspended(observed)
    if observed.rayjob is None:
        return judge_uncreated(observed)
    if state == "Failed" or dig(observed.rayjob, "metadata", "deletionTimestamp"):
        # KubeRay has given up, on a dashboard it cannot reach for one. A new RayJob continues the run.
        return Verdict(
            Phase.QUEUED, Reason.SUBMITTED, "Replacing the RayJob.", delete(RAYJOBS, observed.rayjob)
        )
    if queueing.is_deactivated(observed):
        return queueing.judge_deactivated(observed)
    if queueing.holds_quota(observed):
        return judge_admitted(observed, status)
    return queueing.judge_queued(observed)


def _record(observed: Observed, status: Status, verdict: Verdict) -> Status:
    job, before = observed.job, status.phase
    outcome = observed.report and observed.report.outcome
    message = verdict.message
    if verdict.phase == Phase.FAILED and status.checkpoint and verdict.reason not in _NOT_WORTH_RESUMING:
        step = status.checkpoint.step
        message += f" To go on from step {step}, name this job in a new one's spec.resumeFrom."
    labels = dig(observed.rayjob, "metadata", "labels") or queue_labels(job, observed.settings)
    stopped_by_user = verdict.reason == Reason.SUSPENDED and before in (Phase.STARTING, Phase.RUNNING)
    status = status.replace(
        phase=verdict.phase,
        reason=str(verdict.reason),
        message=one_line(message),
        phase_time=status.phase_time if verdict.phase == before else observed.now,
        observed_generation=job.metadata.generation,
        queue=labels.get(QUEUE_LABEL),
        queue_position=observed.position if verdict.phase == Phase.QUEUED else None,
        suspensions=status.suspensions + stopped_by_user,
        ray_job=child_name(job) if observed.rayjob or verdict.reason == Reason.SUBMITTED else status.ray_job,
        resumed_folder=observed.resume_from,
        log=f"{status.run_folder}/{LOG_FILE}" if status.attempts else None,
    )
    if outcome and verdict.phase == Phase.SUCCEEDED:
        model = f"{status.run_folder}/{MODEL_FOLDER}" if outcome.has_model else None
        status = status.replace(metrics=outcome.metrics or None, model=model)
    passed = None if status.finished else check_passed(observed)
    return status.replace(conditions=conditions_for(status, observed.now, passed))


def _tidy_up(observed: Observed, status: Status) -> Decision:
    """Frees whatever a finished job still holds. A RayJob that has ended, or is about to, stays."""
    actions = delete(PODS, observed.inspector)
    state = dig(observed.rayjob, "status", "jobDeploymentStatus")
    ending = state == "Running" and status.phase == Phase.SUCCEEDED
    if not (ending or state in ("Complete", "Failed")):
        actions += delete(RAYJOBS, observed.rayjob)

    time_to_live = observed.job.spec.ttl_seconds_after_finished
    if time_to_live is None:
        return Decision(status, actions, None)
    if (left := time_to_live - observed.seconds_since(status.phase_time)) > 0:
        return Decision(status, actions, left)
    return Decision(status, (Delete(JOBS, {"metadata": observed.job.metadata.to_json()}),), None)
