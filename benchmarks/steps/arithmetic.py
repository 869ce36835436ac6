"""How much arithmetic a step needs, and how much the device can do."""

import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.steps.cases import config_in
from benchmarks.steps.stopwatch import DEVICE, DTYPE
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import BatchSampler, RowRng
from finetune_runtime.engine.devices import on_device
from finetune_runtime.engine.model import build_task
from finetune_runtime.models.loader import Loaded
from finetune_runtime.models.lora import add_adapters
from finetune_runtime.tasks.common.cross_entropy import BLOCK_LOGITS


def peak_per_second() -> float:
    size = 8192 if DEVICE.type == "cuda" else 2048
    matrix, best = torch.randn(size, size, dtype=DTYPE, device=DEVICE), 0.0
    end = time.perf_counter() + (1 if DEVICE.type == "cuda" else 10)  # shared cores have slow spells
    while (began := time.perf_counter()) < end:
        (matrix @ matrix)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - began))
    return best


def needed_per_step(folder: Path, steps: list[int]) -> float:
    """Without padding or unused logits: counted on a row of the steps' mean length."""
    config = config_in(folder)
    task, split = (
        build_task(config, config.rows_folder.local_path),
        ArrowDataset(config.rows_folder.local_path, "train"),
    )
    sampler = BatchSampler(len(split), config.spec.training)
    tokens = np.mean([split.sizes[sampler.batch(step)].sum() for step in steps])
    row = np.abs(split.sizes - tokens / config.spec.training.batch_size).argmin(keepdims=True)
    architecture = transformers.AutoConfig.from_pretrained(config.model.folder.local_path, use_cache=False)
    batch = on_device(task.collate(split.take(row), RowRng(0, 0, row)), torch.device("meta"))
    with torch.device("meta"):
        model = getattr(transformers, task.auto_class).from_config(architecture, attn_implementation="eager")
        if lora := config.spec.model.lora:
            add_adapters(Loaded(model, set()), lora, None, trains_head=False)
    without_values = patch("transformers.masking_utils.is_tracing", return_value=True)
    with without_values, patch.dict(BLOCK_LOGITS, meta=2**30), FlopCounterMode(display=False) as counter:
        task.loss(model, batch).backward()
    return float(counter.get_total_flops() * tokens / split.sizes[row[0]])
