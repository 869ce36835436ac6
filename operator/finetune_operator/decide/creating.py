"""A job without a RayJob: make one, or say what is in the way."""

from finetune_api.job import FILES_ANNOTATION
from finetune_api.locations import claim_of
from finetune_api.reasons import Reason
from finetune_api.status import Phase, Status
from finetune_operator.decide.observed import Action, Create, Observed, PhaseResult, nested_get
from finetune_operator.kinds import NETWORK_POLICIES, RAYJOBS
from finetune_operator.render.names import run_folder
from finetune_operator.render.network_policy import render_network_policy
from finetune_operator.render.rayjob import render_rayjob

RECHECK_SECONDS = 5


def decide_uploading(observed: Observed) -> PhaseResult:
    _actions(observed, 0)  # a job that cannot run fails before the upload
    # An upload keeps the files pod busy, and the request for that pod goes once it is idle.
    is_under_way = FILES_ANNOTATION in observed.job.metadata.annotations
    left = observed.job.spec.limits.start_seconds - observed.seconds_in(Phase.QUEUED)
    if left <= 0 and not is_under_way:
        message = "`finetune submit` stopped before it had uploaded the local files. Run it again."
        return PhaseResult(Phase.FAILED, Reason.UPLOAD_ABANDONED, message)
    message = "Waiting for `finetune submit` to upload local files. If it was interrupted, run it again."
    waiting = PhaseResult(Phase.QUEUED, Reason.UPLOADING, message, (), None if is_under_way else left)
    return _decide_claims(observed) or waiting


def decide_uncreated(observed: Observed, status: Status) -> PhaseResult:
    actions = _actions(observed, status.usage.running_seconds if status.usage else 0)
    if not observed.kuberay_installed:
        return _waiting(
            Reason.KUBERAY_NOT_INSTALLED, "This cluster has no RayJobs. Install KubeRay 1.6 or later."
        )
    if result := _decide_claims(observed):
        return result
    if observed.refusal and "unknown field" in observed.refusal and "authOptions" in observed.refusal:
        message = "This KubeRay gives Ray no token, so any pod could run code in the job. Upgrade it to 1.6."
        return PhaseResult(Phase.QUEUED, Reason.KUBERAY_TOO_OLD, message, actions)
    if observed.refusal:
        return PhaseResult(
            Phase.QUEUED, Reason.RAYJOB_REFUSED, f"The RayJob was refused: {observed.refusal}", actions
        )
    return PhaseResult(Phase.QUEUED, Reason.SUBMITTED, "Waiting for Kueue to take the job.", actions)


def _actions(observed: Observed, seconds_run: int) -> tuple[Action, ...]:
    """The policy comes first, so that no pod is ever without it."""
    job, settings = observed.job, observed.settings
    policy = (
        (Create(NETWORK_POLICIES, render_network_policy(job, settings)),) if settings.network_policy else ()
    )
    return (*policy, Create(RAYJOBS, render_rayjob(job, observed.job_config(), settings, seconds_run)))


def _decide_claims(observed: Observed) -> PhaseResult | None:
    spec = observed.job.spec
    for name, claim in observed.claims.items():
        if claim is None:
            message = (
                f"There is no PersistentVolumeClaim {name} in this namespace. Create it, or correct its name."
            )
            if observed.seconds_in(Phase.QUEUED) > spec.limits.start_seconds:
                return PhaseResult(Phase.FAILED, Reason.CLAIM_NOT_FOUND, message)
            return _waiting(Reason.CLAIM_NOT_FOUND, message)
        modes = nested_get(claim, "spec", "accessModes") or []
        only_read = name not in (
            claim_of(run_folder(observed.job, observed.settings)),
            observed.settings.cache_claim,
        )
        shared = "ReadWriteMany" in modes or (only_read and "ReadOnlyMany" in modes)
        if spec.compute.workers > 1 and not shared:
            return PhaseResult(
                Phase.FAILED,
                Reason.CLAIM_NOT_SHARED,
                f"The claim {name} is {', '.join(modes)}, so workers on different nodes"
                " cannot mount it. Use a ReadWriteMany claim, or one worker with several GPUs.",
            )
    return None


def _waiting(reason: Reason, message: str) -> PhaseResult:
    return PhaseResult(Phase.QUEUED, reason, message, recheck_seconds=RECHECK_SECONDS)
