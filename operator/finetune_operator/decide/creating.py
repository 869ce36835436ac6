"""A job without a RayJob: make one, or say what is in the way."""

from finetune_api.locations import claim_of
from finetune_api.reasons import Reason
from finetune_api.status import Phase
from finetune_operator.decide.observed import Create, Observed, Verdict, dig
from finetune_operator.kinds import RAYJOBS
from finetune_operator.render.rayjob import render_rayjob

RECHECK_SECONDS = 5


def judge_uncreated(observed: Observed) -> Verdict:
    spec = observed.job.spec
    assignment = observed.assignment()
    if not observed.kuberay_installed:
        return _waiting(
            Reason.KUBERAY_NOT_INSTALLED, "This cluster has no RayJobs. Install KubeRay 1.6 or later."
        )
    for name, claim in observed.claims.items():
        if claim is None:
            message = (
                f"There is no PersistentVolumeClaim {name} in this namespace. Create it, or correct its name."
            )
            if observed.seconds_in(Phase.QUEUED) > spec.limits.start_seconds:
                return Verdict(Phase.FAILED, Reason.CLAIM_NOT_FOUND, message)
            return _waiting(Reason.CLAIM_NOT_FOUND, message)
        modes = dig(claim, "spec", "accessModes") or []
        only_read = name != claim_of(assignment.run_folder)
        shared = "ReadWriteMany" in modes or (only_read and "ReadOnlyMany" in modes)
        if spec.compute.workers > 1 and not shared:
            return Verdict(
                Phase.FAILED,
                Reason.CLAIM_NOT_SHARED,
                f"The claim {name} is {', '.join(modes)}, so workers on different nodes"
                " cannot mount it. Use a ReadWriteMany claim, or one worker with several GPUs.",
            )
    create = Create(RAYJOBS, render_rayjob(observed.job, assignment, observed.settings))
    if observed.refusal:
        return Verdict(
            Phase.QUEUED, Reason.RAYJOB_REFUSED, f"The RayJob was refused: {observed.refusal}", (create,)
        )
    return Verdict(Phase.QUEUED, Reason.SUBMITTED, "Waiting for Kueue to take the job.", (create,))


def _waiting(reason: Reason, message: str) -> Verdict:
    return Verdict(Phase.QUEUED, reason, message, recheck_seconds=RECHECK_SECONDS)
