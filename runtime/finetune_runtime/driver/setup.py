"""Finds or makes what an attempt starts from: the encoded rows and the last whole checkpoint."""

import logging
import shutil

from finetune_api.reasons import JobError, Reason
from finetune_runtime.engine.events import Plan
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.run_folder.dataset import Encoded, Prepared
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import Place
from finetune_runtime.utils.startup import importing_quickly

log = logging.getLogger(__name__)


def check_inputs(inputs: Inputs, folder: RunFolder, spread: bool = False) -> Prepared:
    """Reads and encodes all inputs, which must be those of the run in the folder, if there is one."""
    with importing_quickly():
        from finetune_runtime.prepare.pipeline import prepare  # loads torch, which a resume does without

    folder.require_same(inputs.spec, inputs.checksums)
    owner = folder.owner()
    return prepare(inputs, owner.dataset.revision if owner else None, spread)


def make_plan(
    inputs: Inputs,
    folder: RunFolder,
    attempt: int,
    resume_from: RunFolder | None,
    prepared: Prepared | None,
    spread: bool = False,
) -> Plan:
    """`spread` says that Ray has other machines to encode on."""
    if resume_from and not _has_trained(folder):
        require_resumable(inputs, resume_from)
        log.info("Continuing the run in %s.", resume_from.place)
        folder.adopt(resume_from, attempt)
    rows_folder, encoded = folder.encoded() or _encode(inputs, folder, attempt, prepared, spread)

    if inputs.model.checksum != encoded.sources.get("model.name"):
        raise inputs.model.unusable(
            "has changed since the run began. Put its files back, or start a new run."
        )

    dataset = encoded.dataset
    classes = f", {len(dataset.labels):,} classes" if dataset.labels else ""
    log.info(
        "%s", f"{dataset.rows.train:,} training rows, {dataset.rows.validation:,} validation rows{classes}."
    )
    for caution in dataset.cautions():
        log.warning("%s", caution)
    return Plan(
        spec=inputs.spec,
        attempt=attempt,
        run_folder=folder.place,
        model=inputs.model,
        rows_folder=rows_folder,
        encoded=encoded,
        checkpoint=folder.checkpoints(encoded.fingerprint).latest(),
    )


def require_resumable(inputs: Inputs, source: RunFolder) -> None:
    if source.owner() is None:
        problem = f"{source.place} holds no run. Check the name, or leave it out to start anew."
        raise JobError(Reason.INVALID_SPEC, f"spec.resumeFrom: {problem}")
    source.require_same(inputs.spec, inputs.checksums)


def _has_trained(folder: RunFolder) -> bool:
    return any(record.attempt.first_step is not None for record in folder.attempts.records())


def _encode(
    inputs: Inputs, folder: RunFolder, attempt: int, prepared: Prepared | None, spread: bool
) -> tuple[Place, Encoded]:
    prepared = prepared or check_inputs(inputs, folder, spread)
    encoded = prepared.store(folder.encoded_by(attempt))
    shutil.rmtree(prepared.folder)
    return folder.encoded_by(attempt), encoded
