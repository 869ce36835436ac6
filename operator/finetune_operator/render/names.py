"""The names, labels and places that follow from a job."""

import hashlib

from finetune_api.base import Json
from finetune_api.job import API_VERSION, JOB_UID_LABEL, KIND, FineTuneJob
from finetune_api.locations import is_address
from finetune_api.reasons import JobError, Reason
from finetune_operator.settings import Settings

JOB_NAME_LABEL = "finetune.dev/job"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"

_MAX_RAYJOB_NAME = 47  # past it, KubeRay leaves a RayJob in ValidationFailed


def child_name(job: FineTuneJob) -> str:
    """A DNS-1035 label, and another one if the job is deleted and applied again."""
    suffix = hashlib.sha256(job.metadata.uid.encode()).hexdigest()[:6]
    name = job.metadata.name.replace(".", "-")
    name = name if name[0].isalpha() else f"ft-{name}"
    return f"{name[: _MAX_RAYJOB_NAME - len(suffix) - 1].rstrip('-')}-{suffix}"


def job_labels(job: FineTuneJob) -> dict[str, str]:
    return {JOB_UID_LABEL: job.metadata.uid, JOB_NAME_LABEL: job.metadata.name[:63].rstrip("-.")}


def queue_labels(job: FineTuneJob, settings: Settings) -> dict[str, str]:
    queue = job.spec.queue
    priority = {PRIORITY_LABEL: queue.priority} if queue.priority else {}
    return {QUEUE_LABEL: queue.name or settings.default_queue} | priority


def child_metadata(job: FineTuneJob, name: str, labels: dict[str, str]) -> Json:
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": job.metadata.name, "uid": job.metadata.uid}
    return {
        "name": name,
        "namespace": job.metadata.namespace,
        "labels": job_labels(job) | labels,
        "ownerReferences": [owner | {"controller": True}],
    }


def run_folder(job: FineTuneJob, settings: Settings) -> str:
    if job.status.run_folder:  # it stays, should the default output change
        return job.status.run_folder
    output = job.spec.output or settings.default_output
    if output is None or not is_address(output):
        raise JobError(
            Reason.INVALID_SPEC,
            "spec.output: on a cluster the model must go to storage that outlives the pods."
            " Set it to gs://bucket/path, s3://bucket/path or pvc://claim/path.",
        )
    metadata = job.metadata
    return f"{output.rstrip('/')}/{metadata.namespace}/{metadata.name[:200]}-{metadata.uid[:8]}"
