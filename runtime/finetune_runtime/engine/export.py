"""Turns the best checkpoint into a folder that transformers loads."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import torch

from finetune_api.protocol import MODEL_FOLDER
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.engine import findings
from finetune_runtime.engine.checkpointer import load_checkpoint
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.model import build_export_model, trainable
from finetune_runtime.engine.step import StepExecutor
from finetune_runtime.models.lora import merged
from finetune_runtime.models.publishing import model_card, upload
from finetune_runtime.run_folder.checkpoints import Best
from finetune_runtime.run_folder.findings import Findings
from finetune_runtime.run_folder.layout import ADAPTER_FOLDER, RunFolder
from finetune_runtime.run_folder.records import write_record
from finetune_runtime.storage.copies import upload_folder
from finetune_runtime.tasks.causal_lm import CausalLmBase

log = logging.getLogger(__name__)

_MAX_FILE_SIZE = "2GB"


def export(
    config: TrainConfig, executor: StepExecutor, best: Best, found: Findings | None, validation: ArrowDataset
) -> None:
    """From files alone, so it is the same however the model was held, and needs no other rank."""
    spec, task = config.spec, executor.task
    checkpoints = config.checkpoints
    if (checkpoint := checkpoints.read(best.checkpoint)) is None:
        raise OSError(f"the best checkpoint, {best.checkpoint}, is damaged")
    model, adapted = build_export_model(config, task, executor.device, executor.dtype)
    load_checkpoint(checkpoints.path / best.checkpoint, checkpoint, {"model": trainable(model)}, verify=True)

    # save_pretrained renames its files, which a bucket cannot.
    with tempfile.TemporaryDirectory(dir=config.model.scratch) as scratch:
        folder = Path(scratch) / MODEL_FOLDER
        if spec.model.lora and not spec.model.lora.merge:
            _save_adapter(adapted, config, folder)
        else:
            if adapted:
                _save_adapter(adapted, config, Path(scratch) / ADAPTER_FOLDER)
                model = merged(adapted)
            model.save_pretrained(folder, max_shard_size=_MAX_FILE_SIZE)
        task.processor.save_pretrained(folder)
        card = model_card(spec, config.model, task.pipeline, best.metrics, best.step)
        (folder / "README.md").write_text(card, encoding="utf-8")
        upload_folder(Path(scratch), config.run_folder)
        if spec.publish:
            upload(spec.publish, folder)
            log.info("Published to %s.", spec.publish.repo)

    if isinstance(task, CausalLmBase):
        if executor.device.type == "cuda" and not executor.sharded:  # the export is on the CPU
            load_checkpoint(checkpoints.path / best.checkpoint, checkpoint, {"model": executor.weights})
            found = findings.of_writer(task, executor.model, validation, executor.dtype)
        else:
            found = findings.of_writer(task, model, validation, torch.float32)
    if found:
        write_record(RunFolder(config.run_folder).findings, found)


def _save_adapter(adapted: Any, config: TrainConfig, folder: Path) -> None:
    adapter = adapted.peft_config["default"]
    adapter.base_model_name_or_path = str(config.model.folder or config.model.name)
    adapter.revision = config.encoded.dataset.revision
    adapted.save_pretrained(folder, save_embedding_layers=False)  # `auto` would ask the Hub
    (folder / "README.md").unlink()  # PEFT's blank form
