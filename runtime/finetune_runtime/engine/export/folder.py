"""Writes adapter/ and model/, and publishes the model."""

import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors
import torch

from finetune_api.protocol import ADAPTED_CONFIG_FILE, MODEL_FOLDER
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.export.model_card import model_card
from finetune_runtime.engine.export.weights import ExportedWeights
from finetune_runtime.engine.step import StepExecutor
from finetune_runtime.models.publishing import upload
from finetune_runtime.run_folder.checkpoints import Checkpoint, Validation
from finetune_runtime.run_folder.layout import ADAPTER_FOLDER
from finetune_runtime.storage.copies import upload_folder
from finetune_runtime.tasks.base import Task
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.threads import in_parallel

log = logging.getLogger(__name__)

_WEIGHTS_FILE = "model.safetensors"
_UPLOADS = 2  # beside the file that is being made. Each takes its size of the pod's disk.
_SLOWEST_BYTES_A_SECOND = 10e6
"""Publishing is one call that gives no sign of life, and gets time by this rate."""


def write_export(
    config: TrainConfig, executor: StepExecutor, checkpoint: Checkpoint, score: Validation, dtype: torch.dtype
) -> None:
    spec, task = config.spec, executor.task
    weights, is_whole = (
        ExportedWeights(config, executor, checkpoint),
        not spec.model.lora or spec.model.lora.merge,
    )
    (config.run_folder / MODEL_FOLDER).remove()  # an earlier attempt's may have other files
    # save_pretrained renames its files, which a bucket cannot.
    with tempfile.TemporaryDirectory(dir=config.model.scratch) as scratch:
        folder = Path(scratch, MODEL_FOLDER)
        if weights.adapted:
            _save_adapter(
                weights.adapted, config, adapter := Path(scratch, ADAPTER_FOLDER) if is_whole else folder
            )
            if is_whole:
                upload_folder(adapter, config.run_folder / ADAPTER_FOLDER)
        kept = Path(scratch, "published") if spec.publish else None
        if is_whole:
            _write_weights(weights, task, dtype, config, folder, kept)
        task.processor.save_pretrained(folder)
        card = model_card(task, config.model, score, config.encoded.dataset.score_cautions())
        (folder / "README.md").write_text(card, encoding="utf-8")
        upload_folder(folder, config.run_folder / MODEL_FOLDER)
        if spec.publish and kept:
            shutil.copytree(folder, kept, dirs_exist_ok=True)
            size = sum(path.stat().st_size for path in kept.rglob("*"))
            heartbeat.beat("publishing the model", size / _SLOWEST_BYTES_A_SECOND)
            upload(spec.publish, kept)
            log.info("Published to %s.", spec.publish.repo)


def _write_weights(
    weights: ExportedWeights,
    task: Task,
    dtype: torch.dtype,
    config: TrainConfig,
    folder: Path,
    kept: Path | None,
) -> None:
    """Each file leaves the disk once it is stored, unless it must be kept. The rest stays in `folder`."""
    files, index, size = weights.plan_files(dtype), dict[str, str](), 0
    (outgoing := kept or folder.with_name("outgoing")).mkdir()

    def make(number: int) -> Path:
        nonlocal size
        task.save_model(weights.model, weights.values_of(files[number - 1], dtype), folder)
        name = f"model-{number:05d}-of-{len(files):05d}.safetensors" if len(files) > 1 else _WEIGHTS_FILE
        path = (folder / _WEIGHTS_FILE).rename(outgoing / name)
        with safetensors.safe_open(path, "pt") as saved:
            index.update(dict.fromkeys(saved.keys(), name))
        size += path.stat().st_size
        if len(files) > 1:
            log.info("Exporting file %d of %d.", number, len(files))
        return path

    def store(path: Path) -> None:
        (config.run_folder / MODEL_FOLDER / path.name).upload(path)
        if not kept:
            path.unlink()

    list(in_parallel(store, map(make, range(1, len(files) + 1)), _UPLOADS))
    if len(files) > 1:
        listing = {"metadata": {"total_size": size}, "weight_map": index}
        (folder / f"{_WEIGHTS_FILE}.index.json").write_text(json.dumps(listing, indent=2))
    weights.model.config.dtype = dtype  # save_pretrained gives that of the pretrained files
    weights.model.config.save_pretrained(folder)


def _save_adapter(adapted: Any, config: TrainConfig, folder: Path) -> None:
    adapter = adapted.peft_config["default"]
    adapter.base_model_name_or_path = str(config.model.folder or config.model.name)
    adapter.revision = config.encoded.dataset.revision
    adapted.save_pretrained(folder, save_embedding_layers=False)  # `auto` would ask the Hub
    adapted.get_base_model().config.to_json_file(folder / ADAPTED_CONFIG_FILE)
    (folder / "README.md").unlink()  # PEFT's blank form
