"""A job that holds quota: starting, and what keeps it from that, or running."""

from collections.abc import Iterator

from finetune_api.base import Json
from finetune_api.protocol import RAY_OUT_OF_MEMORY
from finetune_api.reasons import Reason
from finetune_api.status import Phase, Status
from finetune_operator.decide.observed import Observed, PhaseResult, condition, is_true, last_line, nested_get
from finetune_operator.render.overrides import RAY_CONTAINER

_IMAGE_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_STAGES = {
    Reason.PREPARING: "Reading the data and loading the model.",
    Reason.OPTIMIZING: "Checking and timing faster paths.",
    Reason.TRAINING: "Training.",
    Reason.VALIDATING: "Scoring the validation rows.",
    Reason.EXPORTING: "Writing the best model.",
    Reason.STOPPING: "Evicted: saving the current step.",
}


def decide_admitted(observed: Observed, status: Status) -> PhaseResult:
    rayjob = nested_get(observed.rayjob, "status") or {}
    last = status.attempts[-1] if status.attempts else None
    is_current = last is not None and any(pod["metadata"]["name"] == last.host for pod in observed.pods)
    if rayjob.get("jobDeploymentStatus") == "Running":
        if last and is_current and last.reason in _STAGES:
            return PhaseResult(Phase.RUNNING, last.reason, _STAGES[Reason(last.reason)])
        if rayjob.get("jobStatus") == "RUNNING" and not is_current and _head_is_up(observed):
            return PhaseResult(Phase.RUNNING, Reason.PREPARING, _STAGES[Reason.PREPARING])

    obstacle = next(_obstacles(observed), None)
    recheck_seconds = None
    if rayjob.get("jobDeploymentStatus") == "Initializing":
        obstacle = obstacle or _crash_of_ray(observed, status)
        admitted = condition(nested_get(observed.workload, "status"), "Admitted").get("lastTransitionTime")
        limit = observed.job.spec.limits.start_seconds
        recheck_seconds = limit - min(
            observed.seconds_since(admitted), observed.seconds_since(rayjob.get("startTime"))
        )
        if recheck_seconds <= 0:
            reason, cause = obstacle or (Reason.START_TIMED_OUT, _unexplained_start(observed))
            message = f"The pods did not start in {limit} s (spec.limits.startSeconds). {cause}"
            return PhaseResult(Phase.FAILED, reason, message)

    if obstacle:
        reason, message = obstacle
    elif last and last.reason != Reason.STOPPED:
        reason, message = Reason.RESTARTING, f"Restarting from the last save. {last.message}"
    else:
        reason, message = Reason.STARTING_PODS, "Admitted. Waiting for the pods and Ray to start."
    return PhaseResult(Phase.STARTING, reason, message, recheck_seconds=recheck_seconds)


def killed_for_memory(observed: Observed, status: Status) -> str | None:
    """What the kernel, or Ray before it, ended for using too much memory."""
    if status.attempts and status.attempts[-1].reason in (Reason.OPTIMIZING, Reason.PATH_FAILED):
        return None  # a compiler, say, which the next attempt does without
    if RAY_OUT_OF_MEMORY in (nested_get(observed.rayjob, "status", "message") or ""):
        return "The driver in the head pod"
    for pod in observed.pods:
        for container in nested_get(pod, "status", "containerStatuses") or []:
            ended_by = nested_get(container, "state", "terminated", "reason")
            if container["name"] == RAY_CONTAINER and ended_by == "OOMKilled":
                return f"Pod {pod['metadata']['name']}"
    return None


def _unexplained_start(observed: Observed) -> str:
    namespace = observed.settings.kuberay_namespace
    blocked = (
        f" The job's NetworkPolicy lets in only a KubeRay in {namespace} (the chart's kuberay.namespace)."
    )
    return "Their Events may say why." + (
        blocked if observed.settings.network_policy and _head_is_up(observed) else ""
    )


def _head_is_up(observed: Observed) -> bool:
    heads = (pod for pod in observed.pods if pod["metadata"]["labels"].get("ray.io/node-type") == "head")
    return any(nested_get(pod, "status", "phase") == "Running" and not _is_leaving(pod) for pod in heads)


def _obstacles(observed: Observed) -> Iterator[tuple[Reason, str]]:
    for pod in observed.pods:
        if not _is_leaving(pod):
            yield from pod_obstacles(pod)
    cluster = nested_get(observed.rayjob, "status", "rayClusterStatus")
    if is_true(cluster, "ReplicaFailure"):
        cause = last_line(condition(cluster, "ReplicaFailure").get("message", ""))
        yield Reason.PODS_REFUSED, f"The cluster refuses the job's pods: {cause}"


def _crash_of_ray(observed: Observed, status: Status) -> tuple[Reason, str] | None:
    """KubeRay replaces such a pod at once, so the status is all that remembers it."""
    for pod in (pod for pod in observed.pods if not _is_leaving(pod)):
        for container in nested_get(pod, "status", "containerStatuses") or []:
            end = nested_get(container, "state", "terminated") or {}
            if container["name"] == RAY_CONTAINER and end.get("exitCode"):
                problem = f"Ray ended with code {end['exitCode']} as it started in {container['image']}."
                return Reason.RAY_NOT_STARTING, f"{problem} {last_line(end.get('message', ''))}"
    if status.reason == Reason.RAY_NOT_STARTING:
        return Reason.RAY_NOT_STARTING, status.message or ""
    return None


def pod_obstacles(pod: Json) -> Iterator[tuple[Reason, str]]:
    status = pod.get("status") or {}
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = nested_get(container, "state", "waiting") or {}
        said = waiting.get("message", "")
        if waiting.get("reason") in _IMAGE_FAILURES:
            remedy = "Check its name and the pull secrets."
            yield (
                Reason.IMAGE_PULL_FAILED,
                f"The image {container['image']} cannot be pulled. {remedy} {said}",
            )
        elif waiting.get("reason") == "CreateContainerConfigError" and said.startswith("secret"):
            yield Reason.SECRET_NOT_FOUND, f"The pods cannot start: {said}. Create it in the job's namespace."
    scheduled = condition(status, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        yield Reason.UNSCHEDULABLE, f"No node can take a pod yet: {scheduled.get('message', '')}"


def _is_leaving(pod: Json) -> bool:
    return bool(nested_get(pod, "metadata", "deletionTimestamp"))
