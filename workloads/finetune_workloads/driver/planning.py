"""Finds or makes what an attempt starts from: the encoded rows and the last whole checkpoint."""

import logging
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_workloads.events import Plan
from finetune_workloads.inputs import Inputs
from finetune_workloads.runs.encoded import Encoded, Prepared
from finetune_workloads.runs.folder import RunFolder

log = logging.getLogger(__name__)


def check_inputs(inputs: Inputs, folder: RunFolder) -> Prepared:
    """Reads and encodes all inputs, which must be those of the run in the folder, if there is one."""
    from finetune_workloads.prepare import prepare  # loads torch, which a resume does without

    folder.require_same(inputs.spec, inputs.checksums)
    owner = folder.owner()
    return prepare(inputs, owner.dataset.revision if owner else None)


def make_plan(
    inputs: Inputs, folder: RunFolder, attempt: int, resume_from: RunFolder | None, prepared: Prepared | None
) -> Plan:
    if resume_from and not _has_trained(folder):
        require_resumable(inputs, resume_from)
        log.info("Continuing the run in %s.", resume_from.path)
        folder.adopt(resume_from, attempt)
    rows_folder, encoded = folder.encoded() or _encode(inputs, folder, attempt, prepared)

    dataset = encoded.dataset
    log.info(
        "%s training rows, %s validation rows, %d classes.",
        f"{dataset.rows.train:,}",
        f"{dataset.rows.validation:,}",
        len(dataset.labels),
    )
    if cut := dataset.truncated.train + dataset.truncated.validation:
        log.warning("%s rows are cut to %d tokens (spec.training.maxLength).", f"{cut:,}", dataset.max_length)
    return Plan(
        spec=inputs.spec,
        attempt=attempt,
        run_folder=folder.path,
        fingerprint=encoded.fingerprint,
        model_folder=inputs.model_folder(),
        rows_folder=rows_folder,
        dataset=dataset,
        checkpoint=folder.checkpoints(encoded.fingerprint).latest(),
    )


def require_resumable(inputs: Inputs, source: RunFolder) -> None:
    if source.owner() is None:
        problem = f"{source.path} holds no run. Check the name, or leave it out to start anew."
        raise JobError(Reason.INVALID_SPEC, f"spec.resumeFrom: {problem}")
    source.require_same(inputs.spec, inputs.checksums)


def _has_trained(folder: RunFolder) -> bool:
    return any(record.attempt.first_step is not None for record in folder.attempts.records())


def _encode(
    inputs: Inputs, folder: RunFolder, attempt: int, prepared: Prepared | None
) -> tuple[Path, Encoded]:
    prepared = prepared or check_inputs(inputs, folder)
    prepared.write(folder.encoded_by(attempt))
    return folder.encoded_by(attempt), prepared.manifest
