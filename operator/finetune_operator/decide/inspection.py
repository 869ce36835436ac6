"""When the inspector pod runs: to check a job that waits, and to read a result that was missed."""

from dataclasses import replace

from finetune_api.job import INSPECTS_LABEL
from finetune_api.reasons import Reason
from finetune_api.status import Phase, Status
from finetune_operator.decide.observed import Action, Create, Observed, PhaseResult, delete, nested_get
from finetune_operator.decide.pods import pod_obstacles
from finetune_operator.kinds import PODS
from finetune_operator.render.inspector import Purpose, render_inspector

RECHECK_SECONDS = 5
_CHECK_PATIENCE_SECONDS = 1200


def decide_unreported(observed: Observed) -> PhaseResult:
    """The RayJob has ended, but its last report did not arrive."""
    pod, before = observed.inspector, observed.job.status
    cause = observed.refusal or next((message for _, message in pod_obstacles(pod or {})), "")
    # Counted from when the operator saw the end, which may be long after it.
    seen_at = next(
        (c.last_transition_time for c in before.conditions if c.type == "Admitted"), before.phase_time
    )
    overdue = observed.seconds_since(seen_at) > observed.job.spec.limits.start_seconds
    if before.reason == Reason.READING_RESULT and overdue:
        message = (
            f"The job has ended, but its result could not be read. See result.json in its run folder. {cause}"
        )
        return PhaseResult(Phase.FAILED, Reason.RESULT_UNREADABLE, message)
    if pod is None:
        actions = _launch(observed, "result")
    elif _purpose(observed) != "result" or (_is_over(observed) and _age(observed) > 4 * RECHECK_SECONDS):
        actions = delete(PODS, pod)
    else:
        actions = ()
    message = f"The job has ended. Starting a pod to read its result. {cause}"
    return PhaseResult(Phase.RUNNING, Reason.READING_RESULT, message, actions, RECHECK_SECONDS)


def with_check(observed: Observed, status: Status, result: PhaseResult) -> PhaseResult:
    """Adds the check of a job that has waited a while and never run, or ends that check."""
    if result.reason == Reason.READING_RESULT:
        return result
    checked = any(condition.type == "Checked" for condition in status.conditions)
    is_in_queue = result.phase == Phase.QUEUED and observed.rayjob and not result.requeue_time
    if not is_in_queue or checked or status.attempts:
        return replace(result, actions=result.actions + delete(PODS, observed.inspector))
    if observed.inspector:
        wait: float = max(1, _CHECK_PATIENCE_SECONDS - _age(observed))
    else:
        wait = observed.settings.check_after_seconds - observed.seconds_in(Phase.QUEUED)
    if wait <= 0 and not observed.room_for_inspector:  # no timer, since thousands of jobs may be here
        return replace(result, throttled=True)
    actions = result.actions + (_launch(observed, "check") if wait <= 0 else ())
    recheck_seconds = min(result.recheck_seconds or float("inf"), wait if wait > 0 else RECHECK_SECONDS)
    return replace(result, actions=actions, recheck_seconds=recheck_seconds)


def check_passed(observed: Observed) -> bool | None:
    """None while no check has ended. One that found a sure error has failed the job by its report."""
    if _purpose(observed) == "check" and (_is_over(observed) or _age(observed) >= _CHECK_PATIENCE_SECONDS):
        return bool(nested_get(observed.inspector, "status", "phase") == "Succeeded")
    return None


def _launch(observed: Observed, purpose: Purpose) -> tuple[Action, ...]:
    if not observed.room_for_inspector:
        return ()
    pod = render_inspector(
        observed.job, observed.job_config(), observed.settings, purpose, observed.has_helper_queue
    )
    return (Create(PODS, pod),)


def _purpose(observed: Observed) -> str | None:
    purpose: str | None = nested_get(observed.inspector, "metadata", "labels", INSPECTS_LABEL)
    return purpose


def _is_over(observed: Observed) -> bool:
    return nested_get(observed.inspector, "status", "phase") in ("Succeeded", "Failed")


def _age(observed: Observed) -> float:
    return observed.seconds_since(nested_get(observed.inspector, "metadata", "creationTimestamp"))
