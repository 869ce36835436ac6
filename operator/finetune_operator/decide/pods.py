"""What a job's pods show: what keeps them from starting, and what has ended them."""

import re
from collections.abc import Iterator

from finetune_api.base import Json
from finetune_api.protocol import RAY_OUT_OF_MEMORY
from finetune_api.reasons import Reason
from finetune_api.status import Phase, Status
from finetune_operator.decide.observed import Observed, PhaseResult, condition, is_true, nested_get
from finetune_operator.render.overrides import RAY_CONTAINER

_IMAGE_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_DISK_EVICTION = "low on resource: ephemeral-storage|ephemeral (local )?storage|Usage of EmptyDir volume"

Obstacle = tuple[Reason, str]


def pod_obstacles(pod: Json) -> Iterator[Obstacle]:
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
        yield Reason.UNSCHEDULABLE, f"The scheduler: {scheduled.get('message', '')}"


def end_of_ray(pod: Json) -> Json:
    """Empty unless Ray's container has ended."""
    for container in nested_get(pod, "status", "containerStatuses") or []:
        if container["name"] == RAY_CONTAINER and (end := nested_get(container, "state", "terminated")):
            return dict(end, image=container.get("image"))
    return {}


def is_alive(pod: Json) -> bool:
    status = pod.get("status") or {}
    # Of a node that has gone silent, Kubernetes changes nothing else for minutes.
    is_lost = is_true(status, "ContainersReady") and not is_true(status, "Ready")
    return status.get("phase") == "Running" and not (is_lost or end_of_ray(pod))


def decide_killed(observed: Observed, status: Status) -> PhaseResult | None:
    """For its memory or its disk, which another attempt would only repeat."""
    compute = observed.job.spec.compute
    if victim := _killed_for_memory(observed, status):
        message = f"{victim} ran out of its {compute.memory_quantity} of memory. Raise spec.compute.memory."
        return PhaseResult(Phase.FAILED, Reason.OUT_OF_MEMORY, message)
    for pod in observed.pods:
        for said in (pod.get("status") or {}, condition(pod.get("status"), "DisruptionTarget")):
            is_eviction = said.get("reason") in ("Evicted", "TerminationByKubelet")
            if is_eviction and re.search(_DISK_EVICTION, said.get("message", "")):
                remedy = (
                    f"Raise spec.compute.disk from {compute.disk}"
                    if compute.disk
                    else "Set spec.compute.disk"
                )
                message = f"Pod {pod['metadata']['name']} was evicted for its use of the disk. {remedy}."
                return PhaseResult(Phase.FAILED, Reason.OUT_OF_DISK, f"{message} {said['message']}")
    return None


def _killed_for_memory(observed: Observed, status: Status) -> str | None:
    """What the kernel, or Ray before it, ended for using too much memory."""
    if status.attempts and status.attempts[-1].reason in (Reason.OPTIMIZING, Reason.PATH_FAILED):
        return None  # a compiler, say, which the next attempt does without
    if RAY_OUT_OF_MEMORY in observed.rayjob_status.get("message", ""):
        return "The driver in the head pod"
    killed = (pod for pod in observed.pods if end_of_ray(pod).get("reason") == "OOMKilled")
    return next((f"Pod {pod['metadata']['name']}" for pod in killed), None)
