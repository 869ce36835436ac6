"""Turns the best checkpoint into a folder that transformers loads."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import torch

from finetune_api.protocol import MODEL_FOLDER
from finetune_runtime.data.dataset import Split
from finetune_runtime.engine import findings
from finetune_runtime.engine.checkpointer import restore
from finetune_runtime.engine.events import Plan
from finetune_runtime.engine.model import model_to_export, trainable
from finetune_runtime.engine.step import Learner
from finetune_runtime.models.lora import merged
from finetune_runtime.models.publishing import model_card, upload
from finetune_runtime.run_folder.checkpoints import Best
from finetune_runtime.run_folder.findings import Findings
from finetune_runtime.run_folder.layout import ADAPTER_FOLDER, RunFolder
from finetune_runtime.run_folder.records import write_record
from finetune_runtime.storage.copies import upload_folder
from finetune_runtime.tasks.causal_lm import NextToken

log = logging.getLogger(__name__)

_MAX_FILE_SIZE = "2GB"


def export(plan: Plan, learner: Learner, best: Best, found: Findings | None, validation: Split) -> None:
    """From files alone, so it is the same however the model was held, and needs no other rank."""
    spec, task = plan.spec, learner.task
    checkpoints = plan.checkpoints
    if (checkpoint := checkpoints.read(best.checkpoint)) is None:
        raise OSError(f"the best checkpoint, {best.checkpoint}, is damaged")
    model, adapted = model_to_export(plan, task, learner.device, learner.dtype)
    restore(checkpoints.place / best.checkpoint, checkpoint, {"model": trainable(model)}, verify=True)

    # save_pretrained renames its files, which a bucket cannot.
    with tempfile.TemporaryDirectory(dir=plan.model.scratch) as scratch:
        folder = Path(scratch) / MODEL_FOLDER
        if spec.model.lora and not spec.model.lora.merge:
            _save_adapter(adapted, plan, folder)
        else:
            if adapted:
                _save_adapter(adapted, plan, Path(scratch) / ADAPTER_FOLDER)
                model = merged(adapted)
            model.save_pretrained(folder, max_shard_size=_MAX_FILE_SIZE)
        task.processor.save_pretrained(folder)
        card = model_card(spec, plan.model, task.pipeline, best.metrics, best.step)
        (folder / "README.md").write_text(card, encoding="utf-8")
        upload_folder(Path(scratch), plan.run_folder)
        if spec.publish:
            upload(spec.publish, folder)
            log.info("Published to %s.", spec.publish.repo)

    if isinstance(task, NextToken):
        if learner.device.type == "cuda" and not learner.sharded:  # the export is on the CPU
            restore(checkpoints.place / best.checkpoint, checkpoint, {"model": learner.weights})
            found = findings.of_writer(task, learner.model, validation, learner.dtype)
        else:
            found = findings.of_writer(task, model, validation, torch.float32)
    if found:
        write_record(RunFolder(plan.run_folder).findings, found)


def _save_adapter(adapted: Any, plan: Plan, folder: Path) -> None:
    config = adapted.peft_config["default"]
    config.base_model_name_or_path = str(plan.model.folder or plan.model.name)
    config.revision = plan.encoded.dataset.revision
    adapted.save_pretrained(folder, save_embedding_layers=False)  # `auto` would ask the Hub
    (folder / "README.md").unlink()  # PEFT's blank form
