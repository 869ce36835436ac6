"""Turns the best checkpoint into a folder that transformers loads."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import torch

from finetune_api.protocol import ADAPTED_CONFIG_FILE, MODEL_FOLDER
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.engine.checkpointer import load_checkpoint
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.model import build_export_model, trainable
from finetune_runtime.engine.model_card import model_card
from finetune_runtime.engine.step import StepExecutor
from finetune_runtime.models.lora import merged
from finetune_runtime.models.publishing import upload
from finetune_runtime.run_folder.checkpoints import Best
from finetune_runtime.run_folder.findings import Findings
from finetune_runtime.run_folder.layout import ADAPTER_FOLDER, RunFolder
from finetune_runtime.run_folder.records import write_record
from finetune_runtime.storage.copies import upload_folder
from finetune_runtime.utils import heartbeat

log = logging.getLogger(__name__)

_SLOWEST_BYTES_A_SECOND = 10e6
"""Merging, saving and publishing are each one call that gives no sign of life, and get time by this rate."""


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
    task.finish_model(model)
    patience = sum(weight.nbytes for weight in model.parameters()) / _SLOWEST_BYTES_A_SECOND
    heartbeat.beat("saving the model", patience)

    # save_pretrained renames its files, which a bucket cannot.
    with tempfile.TemporaryDirectory(dir=config.model.scratch) as scratch:
        folder = Path(scratch) / MODEL_FOLDER
        if spec.model.lora and not spec.model.lora.merge:
            _save_adapter(adapted, config, folder)
        else:
            if adapted:
                _save_adapter(adapted, config, Path(scratch) / ADAPTER_FOLDER)
                model = merged(adapted)
            task.save_model(model, folder)
        task.processor.save_pretrained(folder)
        card = model_card(task, config.model, best, config.encoded.dataset.score_cautions())
        (folder / "README.md").write_text(card, encoding="utf-8")
        upload_folder(Path(scratch), config.run_folder)
        if spec.publish:
            heartbeat.beat("publishing the model", patience)
            upload(spec.publish, folder)
            log.info("Published to %s.", spec.publish.repo)

    def best_model() -> tuple[Any, torch.dtype]:
        if executor.device.type == "cpu" or executor.sharded:
            return model, torch.float32
        load_checkpoint(checkpoints.path / best.checkpoint, checkpoint, {"model": executor.weights})
        return executor.model, executor.dtype

    if found := task.evaluator().final_findings(best_model, validation) or found:
        write_record(RunFolder(config.run_folder).findings, found)


def _save_adapter(adapted: Any, config: TrainConfig, folder: Path) -> None:
    adapter = adapted.peft_config["default"]
    adapter.base_model_name_or_path = str(config.model.folder or config.model.name)
    adapter.revision = config.encoded.dataset.revision
    adapted.save_pretrained(folder, save_embedding_layers=False)  # `auto` would ask the Hub
    adapted.get_base_model().config.to_json_file(folder / ADAPTED_CONFIG_FILE)
    (folder / "README.md").unlink()  # PEFT's blank form
