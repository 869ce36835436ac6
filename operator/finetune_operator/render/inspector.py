"""The short-lived CPU pod that reads a job's storage, which the operator itself never touches."""

from typing import Literal

from finetune_api.base import Json
from finetune_api.job import HELPER_QUEUE, INSPECTS_LABEL, JOB_UID_LABEL, FineTuneJob
from finetune_api.protocol import JobConfig
from finetune_operator.render.names import QUEUE_LABEL, child_metadata, child_name
from finetune_operator.render.overrides import access_part, merged
from finetune_operator.render.pod import container, job_config_env, overrides_of, pod_template
from finetune_operator.render.rayjob import node_tolerations
from finetune_operator.settings import Settings

Purpose = Literal["check", "result", "files"]

_DEADLINE_SECONDS = {"check": 900, "result": 900, "files": 86_400}


def render_inspector(
    job: FineTuneJob,
    job_config: JobConfig,
    settings: Settings,
    purpose: Purpose,
    has_helper_queue: bool = False,
) -> Json:
    """Without a queue of its own, Kueue puts it behind the jobs of a LocalQueue named default."""
    loads_model, only_output = purpose == "check" and not job.spec.custom, purpose != "check"
    image = (job.spec.image or settings.image) if loads_model else settings.operator_image
    requests = {"cpu": "100m", "memory": "1Gi"} if loads_model else {"cpu": "10m", "memory": "128Mi"}
    requests |= {"ephemeral-storage": settings.helper_disk} if settings.helper_disk else {}
    own = merged(container(purpose, image, job_config, settings, only_output), job_config_env(job_config)) | {
        "command": ["python", "-m", "finetune_runtime.entrypoints.inspector", purpose],
        "resources": {"requests": requests, "limits": {"memory": "4Gi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "containers": [own],
        "activeDeadlineSeconds": _DEADLINE_SECONDS[purpose],
        "terminationGracePeriodSeconds": 1,
    }
    pod = merged(pod_template(job, job_config, settings, only_output), {"spec": spec})
    for override in overrides_of(job, settings):
        pod = merged(pod, access_part(override, purpose))
    labels = {INSPECTS_LABEL: purpose} | ({QUEUE_LABEL: HELPER_QUEUE} if has_helper_queue else {})
    metadata = child_metadata(job, f"{child_name(job)}-{purpose}", labels)
    return {"apiVersion": "v1", "kind": "Pod", **merged(pod, {"metadata": metadata})}


def beside_the_head(pod: Json, job: FineTuneJob, settings: Settings) -> Json:
    head = {
        "labelSelector": {"matchLabels": {JOB_UID_LABEL: job.metadata.uid, "ray.io/node-type": "head"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": head}]
    }
    spec = {
        "affinity": {"podAffinity": preferred},
        "tolerations": node_tolerations(job.spec.compute, settings),
    }
    near: Json = merged(pod, {"spec": spec})
    return near
