"""python -m tests.pretend_gpu.steps PLANS RESULTS: takes each plan's steps on the pretend GPU."""

import json
import pickle
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import transformers
import transformers.initialization
import transformers.masking_utils

from finetune_runtime.engine import dataloader, model
from finetune_runtime.engine.checkpointer import Saver
from finetune_runtime.engine.distributed import Group
from finetune_runtime.engine.paths.unpadded import UnpaddedPath
from finetune_runtime.engine.selection import ladder, rungs
from finetune_runtime.engine.trainer import Loop
from finetune_runtime.models.loader import Loaded
from finetune_runtime.run_folder.execution import RUNGS, Verdict, Verdicts
from tests.pretend_gpu.card import Card

GPU = torch.device("cuda", 0)
BATCHES_LAID_OUT = 50


def on_the_card(plan, task):
    config = transformers.AutoConfig.from_pretrained(plan.model.folder.path)
    with GPU, transformers.initialization.no_init_weights():
        model = getattr(transformers, task.auto_class).from_config(config)
    model.tie_weights()
    return Loaded(model, set())


def adapted_on_the_card(adapt, *arguments):
    with GPU:
        return adapt(*arguments)


def by_way_of_the_host(make, values, device=None, **options):
    """`torch.tensor` would make that copy itself, where no mode sees it."""
    return make(values, device="cpu", **options).to(device or torch.get_default_device())


def padding_of(loop):
    """The share of the tokens that the layers compute, and the shapes that graphs would be captured for."""
    learner, rows, real, computed, shapes = loop._learner, loop._train_rows, 0, 0, set()
    for step in range(BATCHES_LAID_OUT):
        for batch in map(learner.path.lay_out, learner.micro_batches(rows, loop._order.batch(step), 0)):
            real += int(batch["attention_mask"].sum())
            computed += batch.get("kept", batch["input_ids"]).numel()
            shapes.add(tuple((name, tensor.shape) for name, tensor in batch.items()))
    return {"padding": 1 - real / computed, "shapes": len(shapes)}


def measure(plan):
    # As a resumed job, since the self-check has no numbers to compare here.
    rungs = {"unpadded": Verdict(outcome="passed"), "graphs": Verdict(outcome="useless")}
    with Card() as card:
        loop = Loop(replace(plan, verdicts=Verdicts(rungs=rungs)), Group(0, 1, GPU), lambda _: None, bool)
        loop._ladder.climb(loop._order, 0)
        loop._started_at = loop._saved_at = 0
        loop._take_step()  # which finds the micro-batch that fits
        card.take_counts()
        loop._reported_at = -1  # so that this step reports its progress
        loop._take_step()
        counts = card.take_counts()
    learner = loop._learner
    return {
        "unpadded": isinstance(learner.path, UnpaddedPath),
        "reason": loop._ladder.execution.reason,
        "dtype": str(learner.dtype),
        "microBatchSize": learner.micro_batch_size,
        "operations": counts.operations.total(),
        "attention": sorted(
            name for name in counts.operations if "attention" in name or "safe_softmax" in name
        ),
        "gigabytes": round(counts.bytes / 1e9, 1),
        "peakGiB": round(counts.peak / 2**30, 2),
        "syncs": counts.syncs,
    } | (padding_of(loop) if learner.task.default_max_length else {})


def main():
    # A real tensor cannot become a fake one, so every weight is made on the card, and none is moved.
    model._load, model._adapt = on_the_card, partial(adapted_on_the_card, model._adapt)
    torch.nn.Module.to = lambda module, *_, **__: module
    torch.tensor = partial(by_way_of_the_host, torch.tensor)
    ladder.Ladder._setting = lambda _: ""
    dataloader.PREFETCHING_DEVICES.clear()
    Saver.reserve = lambda *_: None  # that memory is real
    torch.Tensor.pin_memory = lambda tensor: tensor
    transformers.masking_utils.is_tracing = lambda *_: False  # or it spares fake tensors its syncs
    plans = pickle.loads(Path(sys.argv[1]).read_bytes())
    found = {name: measure(plan) for name, plan in plans.items()}
    found["open rungs"] = [rung for rung in RUNGS if not rungs.why_not_on(GPU, rung)]
    Path(sys.argv[2]).write_text(json.dumps(found))


if __name__ == "__main__":
    main()
