"""Finds or makes what an attempt starts from: the encoded rows and the last whole checkpoint."""

import logging
import shutil

from finetune_api.reasons import JobError, Reason
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.run_folder.dataset import DatasetManifest, StagedDataset
from finetune_runtime.run_folder.layout import BY_THE_CHECK, RunFolder
from finetune_runtime.run_folder.manifest import MANIFEST_FILE, delete_committed
from finetune_runtime.run_folder.records import read_record
from finetune_runtime.storage import StoragePath
from finetune_runtime.utils.startup import gc_paused

log = logging.getLogger(__name__)


def check_inputs(inputs: Inputs, folder: RunFolder, distributed: bool = False) -> StagedDataset:
    """Reads and encodes all inputs, which must be those of the run in the folder, if there is one."""
    with gc_paused():
        from finetune_runtime.prepare.pipeline import prepare  # loads torch, which a resume does without

    require_same_run(inputs, folder)
    return prepare(inputs, folder.dataset_manifest(), distributed)


def require_same_run(inputs: Inputs, folder: RunFolder) -> None:
    owner, sources = folder.dataset_manifest(), inputs.checksums
    if owner and owner.sources != sources and owner.sources == inputs.checksums_of_all_files:
        sources = owner.sources
    folder.check_compatible(inputs.spec, sources)


def build_train_config(
    inputs: Inputs,
    folder: RunFolder,
    attempt: int,
    resume_from: RunFolder | None,
    staged: StagedDataset | None,
    distributed: bool = False,
) -> TrainConfig:
    """`distributed` says that Ray has other machines to encode on."""
    if resume_from and not _has_trained(folder):
        require_resumable(inputs, resume_from)
        log.info("Continuing the run in %s.", resume_from.path)
        folder.copy_from(resume_from, attempt)
    _drop_outdated_rows(inputs, folder)
    rows_folder, encoded = folder.encoded() or _encode(inputs, folder, attempt, staged, distributed)

    if inputs.model.checksum != encoded.sources.get("model.name"):
        raise inputs.model.unusable(
            "has changed since the run began. Put its files back, or start a new run."
        )

    dataset = encoded.dataset
    classes = f", {len(dataset.labels):,} classes" if dataset.labels else ""
    log.info(
        "%s",
        f"{dataset.rows['train']:,} training rows, {dataset.rows['validation']:,} validation rows{classes}.",
    )
    for note in dataset.notes:
        log.info("%s", note)
    for caution in dataset.cautions():
        log.warning("%s", caution)
    return TrainConfig(
        spec=inputs.spec,
        attempt=attempt,
        run_folder=folder.path,
        model=inputs.model,
        rows_folder=rows_folder,
        encoded=encoded,
        checkpoint=folder.checkpoints(encoded.fingerprint).latest(),
    )


def require_resumable(inputs: Inputs, source: RunFolder) -> None:
    if source.dataset_manifest() is None:
        problem = f"{source.path} holds no run. Check the name, or leave it out to start anew."
        raise JobError(Reason.INVALID_SPEC, f"spec.resumeFrom: {problem}")
    require_same_run(inputs, source)


def _drop_outdated_rows(inputs: Inputs, folder: RunFolder) -> None:
    """A job trains on its data as that is when it first starts, which may be long after its check."""
    checked = read_record(folder.encoded_by(BY_THE_CHECK) / MANIFEST_FILE, DatasetManifest)
    if checked and not _has_trained(folder) and checked.sources != inputs.checksums:
        delete_committed(folder.encoded_by(BY_THE_CHECK))


def _has_trained(folder: RunFolder) -> bool:
    return any(record.attempt.first_step is not None for record in folder.attempts.records())


def _encode(
    inputs: Inputs, folder: RunFolder, attempt: int, staged: StagedDataset | None, distributed: bool
) -> tuple[StoragePath, DatasetManifest]:
    staged = staged or check_inputs(inputs, folder, distributed)
    if (owner := folder.dataset_manifest()) and not staged.has_splits_of(owner):
        problem = "its encoded rows are damaged, and this release would split them differently"
        raise JobError(
            Reason.RUN_FOLDER_CONFLICT, f"{folder.path}: {problem}. Restore them, or start a new run."
        )
    encoded = staged.store(folder.encoded_by(attempt))
    shutil.rmtree(staged.folder)
    return folder.encoded_by(attempt), encoded
