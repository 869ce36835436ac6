"""The pod that serves a run folder: there while the command line asks for it, in any phase."""

from contextlib import suppress

from finetune_api.base import Json
from finetune_api.job import FILES_ANNOTATION
from finetune_api.locations import claim_of
from finetune_api.reasons import JobError
from finetune_api.status import Phase, Status
from finetune_operator.decide.observed import Action, Create, Observed, Patch, delete, nested_get
from finetune_operator.kinds import JOBS, PODS
from finetune_operator.render.inspector import beside_the_head, render_inspector

RECHECK_SECONDS = 5
_START_PATIENCE_SECONDS = 600


def decide_files_pod(observed: Observed, status: Status) -> tuple[tuple[Action, ...], float | None]:
    """What to do, and when to reconcile again."""
    job, pod = observed.job, observed.files_pod
    # On another node, the pod would keep a single worker's claim from it.
    in_the_way = (
        status.phase == Phase.STARTING and job.spec.compute.workers == 1 and claim_of(status.run_folder or "")
    )
    if FILES_ANNOTATION not in job.metadata.annotations or in_the_way:
        return delete(PODS, pod), None
    if pod is None:
        with suppress(JobError):  # the job's status says the same
            if observed.room_for_files_pod:
                return (Create(PODS, _files_pod(observed, status)),), None
            return (), RECHECK_SECONDS
        return (), None
    phase = nested_get(pod, "status", "phase")
    patience = _START_PATIENCE_SECONDS - observed.seconds_since(
        nested_get(pod, "metadata", "creationTimestamp")
    )
    if phase == "Running" or nested_get(pod, "metadata", "deletionTimestamp"):
        return (), None
    if phase not in ("Succeeded", "Failed") and patience > 0:
        return (), patience
    answered = {"metadata": {"annotations": {FILES_ANNOTATION: None}}}
    return (Patch(JOBS, {"metadata": job.metadata.to_json()}, answered),), None


def _files_pod(observed: Observed, status: Status) -> Json:
    job, settings = observed.job, observed.settings
    pod = render_inspector(job, observed.job_config(), settings, "files", observed.has_helper_queue)
    modes = nested_get(observed.claims.get(claim_of(status.run_folder or "") or ""), "spec", "accessModes")
    # Only a claim that the head's node holds is a reason to take room on a GPU node.
    return (
        beside_the_head(pod, job, settings)
        if observed.pods and modes and "ReadWriteMany" not in modes
        else pod
    )
