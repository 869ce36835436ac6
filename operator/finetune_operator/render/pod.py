"""What a job's training pods and its inspector have in common: identity, storage and assignment."""

from finetune_api.base import Json
from finetune_api.job import FineTuneJob
from finetune_api.locations import CLAIM_MOUNTS, claim_of, is_address
from finetune_api.pod import ASSIGNMENT_VARIABLE, REPORT_TOKEN_FILE, Assignment
from finetune_api.reasons import JobError, Reason
from finetune_operator.render.names import run_folder
from finetune_operator.settings import Settings

REPORT_AUDIENCE = "finetune.dev/reports"
_USER = 1000  # the workloads image's


def assignment_for(job: FineTuneJob, settings: Settings, resume_from: str | None = None) -> Assignment:
    """`resume_from` is the run folder of the job that spec.resumeFrom names, if it names one."""
    spec = job.spec
    for field, location in (("train", spec.data.train), ("validation", spec.data.validation)):
        if location and not is_address(location) and not location.startswith("/"):
            raise JobError(
                Reason.INVALID_SPEC,
                f"spec.data.{field}: pods cannot see {location}."
                " Copy it to a bucket or a volume claim, and write gs://, s3:// or pvc://claim/path.",
            )
    resume_from = resume_from or spec.resume_from
    if resume_from and not is_address(resume_from):
        raise JobError(
            Reason.INVALID_SPEC,
            f"spec.resumeFrom: no FineTuneJob {resume_from} with a run folder is in this namespace."
            " Give the run folder itself, as its status.runFolder gave it.",
        )
    return Assignment(
        spec=spec,
        run_folder=run_folder(job, settings),
        resume_from=resume_from,
        report_url=settings.report_url,
        report_seconds=settings.report_seconds,
    )


def claims_of(assignment: Assignment) -> list[str]:
    spec = assignment.spec
    locations = [
        assignment.run_folder,
        spec.model.name,
        spec.model.tokenizer,
        spec.data.train,
        spec.data.validation,
        assignment.resume_from,
    ]
    return list(dict.fromkeys(filter(None, (claim_of(location or "") for location in locations))))


def pod_spec(assignment: Assignment, settings: Settings, container: Json) -> Json:
    """A pod that passes the `restricted` Pod Security level and holds no Kubernetes permission."""
    token_folder, _, token_file = REPORT_TOKEN_FILE.rpartition("/")
    token = {
        "serviceAccountToken": {"audience": REPORT_AUDIENCE, "path": token_file, "expirationSeconds": 3600}
    }
    volumes: list[Json] = [{"name": "report-token", "projected": {"sources": [token]}}]
    mounts: list[Json] = [{"name": "report-token", "mountPath": token_folder, "readOnly": True}]
    for number, claim in enumerate(claims_of(assignment)):
        read_only = claim != claim_of(assignment.run_folder)
        source = {"claimName": claim, "readOnly": read_only}
        volumes.append({"name": f"claim-{number}", "persistentVolumeClaim": source})
        mounts.append(
            {"name": f"claim-{number}", "mountPath": f"{CLAIM_MOUNTS}/{claim}", "readOnly": read_only}
        )

    # Kubernetes expands $(NAME) and $$ in a variable's value. JSON has another spelling for the dollar.
    as_data = assignment.model_dump_json(exclude_none=True).replace("$", "\\u0024")
    container = container | {
        "image": assignment.spec.image or settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "env": [{"name": ASSIGNMENT_VARIABLE, "value": as_data}, *container.get("env", [])],
        "envFrom": [{"secretRef": {"name": name}} for name in assignment.spec.secrets or []],
        "volumeMounts": mounts,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "containers": [container],
        "volumes": volumes,
        "restartPolicy": "Never",
        "serviceAccountName": settings.service_account or "default",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "tolerations": list(settings.tolerations),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
