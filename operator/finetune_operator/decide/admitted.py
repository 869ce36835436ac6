"""A job that holds quota: starting, and what keeps it from that, or running."""

from collections.abc import Iterator

from finetune_api.base import Json
from finetune_api.reasons import Reason
from finetune_api.status import Phase, Status
from finetune_operator.decide.observed import (
    Observed,
    PhaseResult,
    condition,
    is_leaving,
    is_true,
    last_line,
    nested_get,
)
from finetune_operator.decide.pods import Obstacle, end_of_ray, is_alive, pod_obstacles
from finetune_operator.decide.requeue import requeue
from finetune_operator.decide.verdict import hardware_of

_STAGES = {
    Reason.PREPARING: "Reading the data and loading the model.",
    Reason.OPTIMIZING: "Checking and timing faster paths.",
    Reason.TRAINING: "Training.",
    Reason.VALIDATING: "Scoring the validation rows.",
    Reason.EXPORTING: "Writing the best model.",
    Reason.STOPPING: "Evicted: saving the current step.",
}


def decide_admitted(observed: Observed, status: Status) -> PhaseResult:
    if stage := _stage(observed, status):
        return PhaseResult(Phase.RUNNING, stage, _STAGES[stage])

    # The wait for a node comes last, since it may pass and the others will not.
    obstacle = min(_obstacles(observed), key=lambda found: found[0] == Reason.UNSCHEDULABLE, default=None)
    if obstacle and obstacle[0] == Reason.UNSCHEDULABLE:
        return _decide_unschedulable(observed, obstacle[1])
    seconds_left = None
    if observed.rayjob_status.get("jobDeploymentStatus") == "Initializing":
        obstacle = obstacle or _crash_of_ray(observed, status)
        if (seconds_left := start_seconds_left(observed, status)) <= 0:
            return fail_to_start(observed, obstacle)

    last = status.attempts[-1] if status.attempts else None
    if obstacle:
        reason, message = obstacle
    elif last and last.reason not in (Reason.STOPPED, Reason.STOPPING):
        cause = last.message or f"The head pod {last.host} is gone."
        reason, message = Reason.RESTARTING, f"Restarting from the last save. {cause}"
    else:
        reason, message = Reason.STARTING_PODS, "Admitted. Waiting for the pods and Ray to start."
    return PhaseResult(Phase.STARTING, reason, message, recheck_seconds=seconds_left)


def start_seconds_left(observed: Observed, status: Status) -> int:
    return observed.job.spec.limits.start_seconds - (status.usage.start_seconds if status.usage else 0)


def fail_to_start(observed: Observed, obstacle: Obstacle | None) -> PhaseResult:
    reason, cause = obstacle or (Reason.START_TIMED_OUT, _unexplained_start(observed))
    limit = observed.job.spec.limits.start_seconds
    message = f"The pods did not start in {limit} s (spec.limits.startSeconds). {cause}"
    return PhaseResult(Phase.FAILED, reason, message)


def _stage(observed: Observed, status: Status) -> Reason | None:
    """None unless an attempt is under way on a head that is still there."""
    rayjob, last = observed.rayjob_status, status.attempts[-1] if status.attempts else None
    if rayjob.get("jobDeploymentStatus") != "Running":
        return None
    for head in _heads(observed):
        if last and last.host == head["metadata"]["name"]:
            if last.reason in _STAGES:
                return Reason(last.reason)
            continue
        # KubeRay goes on saying RUNNING after it has replaced the head that ran the job.
        began = nested_get(rayjob, "rayJobInfo", "startTime")
        is_replacement = began and began < head["metadata"]["creationTimestamp"]
        if rayjob.get("jobStatus") == "RUNNING" and not (is_replacement or is_leaving(head)):
            return Reason.PREPARING
    return None


def _decide_unschedulable(observed: Observed, said: str) -> PhaseResult:
    """Quota is not capacity. An autoscaler gets its time, and then other jobs get their turn."""
    scheduled = (condition(pod.get("status"), "PodScheduled") for pod in _staying(observed))
    waited = max(
        observed.seconds_since(found.get("lastTransitionTime"))
        for found in scheduled
        if found.get("reason") == "Unschedulable"
    )
    hardware = hardware_of(observed.job.spec.compute)
    if (left := observed.settings.node_wait_seconds - waited) <= 0:
        return requeue(observed, Reason.UNSCHEDULABLE, f"No {hardware} came free in time. {said}")
    message = f"Waiting for {hardware}: none has room, or there are none yet. {said}"
    return PhaseResult(Phase.STARTING, Reason.UNSCHEDULABLE, message, recheck_seconds=left)


def _unexplained_start(observed: Observed) -> str:
    namespace = observed.settings.kuberay_namespace
    blocked = (
        f" The job's NetworkPolicy lets in only a KubeRay in {namespace} (the chart's kuberay.namespace)."
    )
    is_up = any(not is_leaving(head) for head in _heads(observed))
    return "Their Events may say why." + (blocked if observed.settings.network_policy and is_up else "")


def _heads(observed: Observed) -> Iterator[Json]:
    for pod in observed.pods:
        if pod["metadata"]["labels"].get("ray.io/node-type") == "head" and is_alive(pod):
            yield pod


def _staying(observed: Observed) -> Iterator[Json]:
    return (pod for pod in observed.pods if not is_leaving(pod))


def _obstacles(observed: Observed) -> Iterator[Obstacle]:
    for pod in _staying(observed):
        yield from pod_obstacles(pod)
    cluster = observed.rayjob_status.get("rayClusterStatus")
    if is_true(cluster, "ReplicaFailure"):
        cause = last_line(condition(cluster, "ReplicaFailure").get("message", ""))
        yield Reason.PODS_REFUSED, f"The cluster refuses the job's pods: {cause}"


def _crash_of_ray(observed: Observed, status: Status) -> Obstacle | None:
    """KubeRay replaces such a pod at once, so the status is all that remembers it."""
    for end in map(end_of_ray, _staying(observed)):
        if end.get("exitCode"):
            problem = f"Ray ended with code {end['exitCode']} as it started in {end['image']}."
            return Reason.RAY_NOT_STARTING, f"{problem} {last_line(end.get('message', ''))}"
    if status.reason == Reason.RAY_NOT_STARTING:
        return Reason.RAY_NOT_STARTING, status.message or ""
    return None
