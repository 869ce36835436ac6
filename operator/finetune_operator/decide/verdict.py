"""Why Kueue does not admit a job: a wait that will end, or one that never will."""

import re

from finetune_api.base import Json
from finetune_api.reasons import Reason
from finetune_api.spec import Compute

_KUEUE_REASONS = {
    "ExceedsMaxQuota": Reason.EXCEEDS_QUEUE_CAPACITY,
    "NoMatchingFlavor": Reason.NO_MATCHING_HARDWARE,
    "Misconfigured": Reason.QUEUE_REFUSES_JOB,
    "Suspended": Reason.QUEUE_INACTIVE,
    "WaitingForQuota": Reason.WAITING_FOR_QUOTA,
    "WaitingForPreemptedWorkloads": Reason.WAITING_FOR_QUOTA,
    "TopologyPlacementFailed": Reason.WAITING_FOR_QUOTA,
}
"""Given only with Kueue's feature gate UnadmittedWorkloadsObservability. Without it, its message is read."""

_NOT_FOUND = r"Queue \S+ (doesn't exist|not found|is terminating or missing)"
_INACTIVE = r"Queue \S+ is (inactive|stopped)"
_REFUSED = "doesn't match ClusterQueue selector|resources validation failed|LimitRange constraints"
_MISMATCH = "untolerated taint|node affinity|TopologyAwareScheduling|does not contain the requested level"
_BUSY = r"insufficient unused quota for \S+ in flavor ([^\s,]+)"
_TOO_SMALL = r"insufficient quota for (\S+) in flavor ([^\s,]+).*?maximum capacity \((.*?)\)"
_NO_ROOM_IN_TOPOLOGY = r"topology \S+ (doesn't allow|allows) to fit|no topology domains"


def reason_for(verdict: Json) -> Reason:
    """`verdict` is a Workload's QuotaReserved condition."""
    read = _read(verdict.get("message", ""))
    stated = _KUEUE_REASONS.get(verdict.get("reason", ""), read)
    # Kueue has one reason for each of these pairs, and its message tells them apart.
    finer = (
        (Reason.QUEUE_REFUSES_JOB, Reason.QUEUE_NOT_FOUND),
        (Reason.QUEUE_REFUSES_JOB, Reason.QUEUE_INACTIVE),
        (Reason.EXCEEDS_QUEUE_CAPACITY, Reason.NO_MATCHING_HARDWARE),
    )
    return read if (stated, read) in finer else stated


def explain(reason: Reason, queue: str, compute: Compute, said: str) -> str:
    """With Kueue's own words last, since they can be long."""
    remedy = "Change spec.queue.name, or delete the job and submit it again with another spec.compute."
    problem = {
        Reason.QUEUE_NOT_FOUND: f"There is no queue {queue}. Change spec.queue.name, or have it created.",
        Reason.QUEUE_INACTIVE: f"Queue {queue} admits nothing. Ask its administrator, or change"
        " spec.queue.name.",
        Reason.QUEUE_REFUSES_JOB: f"Queue {queue} does not take this job. Ask its administrator, or change"
        " spec.queue.name.",
        Reason.EXCEEDS_QUEUE_CAPACITY: f"Queue {queue} can never give {_size_of(compute)}. {remedy}",
        Reason.NO_MATCHING_HARDWARE: f"Queue {queue} has no {hardware_of(compute)}. {remedy}",
    }.get(reason, f"Waiting for quota in queue {queue}.")
    return f"{problem} Kueue: {said}" if said else problem


def hardware_of(compute: Compute) -> str:
    gpus = f"{compute.accelerator} GPUs" if compute.accelerator else "GPUs"
    nodes = "spot nodes" if compute.spot else "nodes"
    near = f" in a topology with the level {compute.topology.level}" if compute.topology else ""
    return (f"{nodes} with {gpus}" if compute.gpus else f"{nodes} for a job without GPUs") + near


def _size_of(compute: Compute) -> str:
    gpus = f", {compute.gpus} GPU(s)" if compute.gpus else ""
    disk = f", {compute.disk} of disk" if compute.disk else ""
    memory = f"{compute.memory_quantity} of memory"
    return f"{compute.workers} pod(s) with {compute.cpu_quantity} CPU{gpus}{disk} and {memory} each"


def _read(said: str) -> Reason:
    for pattern, reason in (
        (_NOT_FOUND, Reason.QUEUE_NOT_FOUND),
        (_INACTIVE, Reason.QUEUE_INACTIVE),
        (_REFUSED, Reason.QUEUE_REFUSES_JOB),
    ):
        if re.search(pattern, said):
            return reason
    shortfalls = re.findall(_TOO_SMALL, said)
    too_small = {flavor for _, flavor, _ in shortfalls}
    without_gpus = {flavor for resource, flavor, most in shortfalls if "gpu" in resource and most == "0"}
    if set(re.findall(_BUSY, said)) - too_small or re.search(_NO_ROOM_IN_TOPOLOGY, said):
        return Reason.WAITING_FOR_QUOTA
    if too_small - without_gpus:
        return Reason.EXCEEDS_QUEUE_CAPACITY
    if without_gpus or re.search(f"{_MISMATCH}|gpu unavailable in ClusterQueue", said):
        return Reason.NO_MATCHING_HARDWARE
    if "unavailable in ClusterQueue" in said:
        return Reason.EXCEEDS_QUEUE_CAPACITY
    return Reason.WAITING_FOR_QUOTA
