"""python -m tests.pretend_gpu.steps PLANS RESULTS: takes each plan's steps on the pretend GPU."""

import json
import pickle
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import transformers
from transformers import masking_utils
from transformers.initialization import no_init_weights

from finetune_runtime.engine import dataloader, model
from finetune_runtime.engine.checkpointer import Checkpointer
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.paths.unpadded import UnpaddedPath
from finetune_runtime.engine.selection import ladder, rungs
from finetune_runtime.engine.trainer import Trainer
from finetune_runtime.models.loader import Loaded
from finetune_runtime.run_folder.execution import RUNGS, ExecutionRecord, PathCheck
from tests.pretend_gpu.card import Card

GPU = torch.device("cuda", 0)
BATCHES_LAID_OUT = 50


def on_the_card(config, task):
    architecture = transformers.AutoConfig.from_pretrained(config.model.folder.local_path)
    with GPU, no_init_weights():
        model = getattr(transformers, task.auto_class).from_config(architecture)
    model.tie_weights()
    return Loaded(model, set())


def adapted_on_the_card(adapt, *arguments):
    with GPU:
        return adapt(*arguments)


def by_way_of_the_host(make, values, device=None, **options):
    """`torch.tensor` would make that copy itself, where no mode sees it."""
    if isinstance(values, list) and not values:  # as torch asks for the default device
        return make(values, **options)
    return make(values, device="cpu", **options).to(device or torch.get_default_device())


def padding_of(trainer):
    """The share of the tokens that the layers compute, and the shapes that graphs would be captured for."""
    executor, rows, real, computed, shapes = trainer._executor, trainer._train_rows, 0, 0, set()
    for step in range(BATCHES_LAID_OUT):
        for batch in map(
            executor.path.lay_out, executor.micro_batches(rows, trainer._sampler.batch(step), 0)
        ):
            real += int(batch["attention_mask"].sum())
            computed += batch.get("kept", batch["input_ids"]).numel()
            shapes.add(tuple((name, tensor.shape) for name, tensor in batch.items()))
    return {"padding": 1 - real / computed, "shapes": len(shapes)}


def trainer_of(config, ranks=1):
    # As a resumed job, since the self-check has no numbers to compare here.
    rungs = {"unpadded": PathCheck(outcome="passed"), "graphs": PathCheck(outcome="useless")}
    config = replace(config, execution_record=ExecutionRecord(rungs=rungs))
    trainer = Trainer(config, DistContext(0, ranks, GPU), lambda _: None, bool)
    trainer._ladder.climb(trainer._sampler, 0)
    trainer._saved_at = 0
    return trainer


def measure(config):
    with Card() as card:
        trainer = trainer_of(config)
        trainer._take_step()  # which finds the micro-batch that fits
        card.take_counts()
        trainer._reported_at = -1  # so that this step reports its progress
        trainer._take_step()
        counts = card.take_counts()
    executor = trainer._executor
    return {
        "unpadded": isinstance(executor.path, UnpaddedPath),
        "reason": trainer._ladder.execution.reason,
        "dtype": str(executor.dtype),
        "microBatchSize": executor.memory.rows,
        "operations": counts.operations.total(),
        "attention": sorted(
            name for name in counts.operations if "attention" in name or "safe_softmax" in name
        ),
        "gigabytes": round(counts.bytes / 1e9, 1),
        "peakGiB": round(counts.peak / 2**30, 2),
        "syncs": counts.syncs,
    } | (padding_of(trainer) if executor.task.default_max_length else {})


def pretend():
    # A real tensor cannot become a fake one, so every weight is made on the card, and none is moved.
    model.load_pretrained, model.adapt = on_the_card, partial(adapted_on_the_card, model.adapt)
    torch.nn.Module.to = lambda module, *_, **__: module
    torch.tensor = partial(by_way_of_the_host, torch.tensor)
    ladder.Ladder._setting = lambda _: ""
    dataloader.PREFETCHING_DEVICES.clear()
    Checkpointer.reserve = lambda *_: None  # that memory is real
    torch.Tensor.pin_memory = lambda tensor: tensor
    masking_utils.is_tracing = lambda *_: False  # or it spares fake tensors its syncs


def main():
    pretend()
    plans = pickle.loads(Path(sys.argv[1]).read_bytes())
    found = {name: measure(config) for name, config in plans.items()}
    found["open rungs"] = [rung for rung in RUNGS if not rungs.why_not_on(GPU, rung)]
    Path(sys.argv[2]).write_text(json.dumps(found))


if __name__ == "__main__":
    main()
