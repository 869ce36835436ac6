"""What a job's training pods and its inspector have in common: identity, storage and config."""

from finetune_api.base import Json
from finetune_api.job import HELPER_QUEUE, FineTuneJob
from finetune_api.locations import is_address
from finetune_api.protocol import JOB_CONFIG_VARIABLE, REPORT_TOKEN_FILE, JobConfig
from finetune_api.reasons import JobError, Reason
from finetune_operator.render.names import job_labels, run_folder
from finetune_operator.render.overrides import CONFINED, checked
from finetune_operator.render.volumes import FUSE_DRIVER, USER, render_volumes
from finetune_operator.settings import Settings

REPORT_AUDIENCE = "finetune.dev/reports"
_MAX_JOB_CONFIG_BYTES = 120_000  # Linux starts no process with a variable of over 128 KiB
_CACHE_FOLDER = "/tmp/cache"  # where the workloads image keeps models


def job_config_for(job: FineTuneJob, settings: Settings, resume_from: str | None = None) -> JobConfig:
    """`resume_from` is the run folder of the job that spec.resumeFrom names, if it names one."""
    spec = job.spec
    spec.check_consistency()
    if spec.queue.name == HELPER_QUEUE:
        raise JobError(Reason.INVALID_SPEC, f"spec.queue.name: {HELPER_QUEUE} is not for jobs. Name another.")
    for field, location in spec.inputs.items():
        on_the_hub = field.startswith("model.") and not location.startswith((".", "~"))
        if not (is_address(location) or location.startswith("/") or on_the_hub):
            raise JobError(
                Reason.INVALID_SPEC,
                f"spec.{field}: pods cannot see {location}. Use `finetune submit`, which uploads it,"
                " or copy it to a bucket or a volume claim and write gs://, s3:// or pvc://claim/path.",
            )
    resume_from = resume_from or spec.resume_from
    if resume_from and not is_address(resume_from):
        raise JobError(
            Reason.INVALID_SPEC,
            f"spec.resumeFrom: no FineTuneJob {resume_from} with a run folder is in this namespace."
            " Give the run folder itself, as its status.runFolder gave it.",
        )
    job_config = JobConfig(
        name=job.metadata.name,
        created=job.metadata.creation_timestamp,
        spec=spec.replace(pod_template=None),
        run_folder=run_folder(job, settings),
        resume_from=resume_from,
        cache_key=job.metadata.uid,  # a run folder's name shows only 8 of its 32 digits
        report_url=settings.report_url,
        report_seconds=settings.report_seconds,
    )
    if len(_as_data(job_config).encode()) > _MAX_JOB_CONFIG_BYTES:
        problem = f"is over {_MAX_JOB_CONFIG_BYTES:,} bytes, the limit. Put long arguments in a file."
        raise JobError(Reason.INVALID_SPEC, f"spec: {problem}")
    return job_config


def overrides_of(job: FineTuneJob, settings: Settings) -> list[Json]:
    """The platform team's template, then the job's."""
    own = [checked(job.spec.pod_template)] if job.spec.pod_template else []
    return [*filter(None, [settings.pod_template]), *own]


def pod_template(
    job: FineTuneJob, job_config: JobConfig, settings: Settings, only_output: bool = False
) -> Json:
    """A pod that passes the `restricted` Pod Security level and holds no Kubernetes permission."""
    spec, (volumes, _) = job.spec, render_volumes(job_config, only_output)
    token = {
        "audience": REPORT_AUDIENCE,
        "path": REPORT_TOKEN_FILE.rpartition("/")[2],
        "expirationSeconds": 3600,
    }
    volumes.append({"name": "report-token", "projected": {"sources": [{"serviceAccountToken": token}]}})
    if settings.cache_claim and not only_output:
        volumes.append({"name": "cache", "persistentVolumeClaim": {"claimName": settings.cache_claim}})
    uses_fuse = any(volume.get("csi", {}).get("driver") == FUSE_DRIVER for volume in volumes)
    pull_secrets = dict.fromkeys([*settings.image_pull_secrets, *(spec.image_pull_secrets or [])])
    return {
        "metadata": {"labels": job_labels(job)}
        | ({"annotations": {"gke-gcsfuse/volumes": "true"}} if uses_fuse else {}),
        "spec": {
            "volumes": volumes,
            "restartPolicy": "Never",
            "serviceAccountName": spec.service_account or settings.service_account or "default",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "imagePullSecrets": [{"name": name} for name in pull_secrets],
            "tolerations": list(settings.tolerations),
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }


def container(
    name: str, image: str, job_config: JobConfig, settings: Settings, only_output: bool = False
) -> Json:
    """With the job's Secrets and storage."""
    _, mounts = render_volumes(job_config, only_output)
    variables = []
    if settings.cache_claim and not only_output:
        mounts.append({"name": "cache", "mountPath": _CACHE_FOLDER})
        variables.append({"name": "HF_HOME", "value": f"{_CACHE_FOLDER}/huggingface"})
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": settings.image_pull_policy,
        "env": variables,
        "envFrom": [{"secretRef": {"name": name}} for name in job_config.spec.secrets or []],
        "volumeMounts": mounts,
        "securityContext": CONFINED,
    }


def job_config_env(job_config: JobConfig) -> Json:
    """What a container that runs our code has besides."""
    return {
        "env": [{"name": JOB_CONFIG_VARIABLE, "value": _as_data(job_config)}],
        "volumeMounts": [
            {"name": "report-token", "mountPath": REPORT_TOKEN_FILE.rpartition("/")[0], "readOnly": True}
        ],
    }


def _as_data(job_config: JobConfig) -> str:
    # Kubernetes expands $(NAME) and $$ in a variable's value. JSON has another spelling for the dollar.
    return job_config.model_dump_json(exclude_none=True).replace("$", "\\u0024")
