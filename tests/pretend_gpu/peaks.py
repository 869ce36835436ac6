"""python -m tests.pretend_gpu.peaks PLANS RESULTS: each plan's peak of memory, beside the estimate of it."""

import gc
import json
import pickle
import sys
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.memory.cards import Card as KnownCard
from finetune_runtime.engine.memory.estimate import Estimator
from finetune_runtime.engine.model import loader_of
from finetune_runtime.engine.step import StepExecutor
from tests.pretend_gpu.card import Card
from tests.pretend_gpu.steps import GPU, pretend, trainer_of


def measure(config):
    """Of the first of the job's ranks. The others are pretended too."""
    ranks, resize = config.spec.compute.processes, torch.UntypedStorage.resize_

    def resized(storage, size):  # as FSDP2 frees a gathered layer
        resize(storage, size)
        card.allocate(storage)

    with Card() as card, patch.object(torch.UntypedStorage, "resize_", resized):
        capacity, card.capacity = card.capacity, 2**50  # the whole model is made on the card at first
        trainer = trainer_of(config, ranks)
        gc.collect()
        card.capacity = capacity
        card.take_counts()
        trainer._take_step()
    settings, longest = trainer._executor.memory.settings, int(trainer._train_rows.sizes.max())
    estimator = Estimator(config.spec, loader_of(config), KnownCard.of(GPU), ranks, longest)
    taken = settings.replace(max_tokens=settings.max_tokens // longest * longest)  # all rows are the longest
    return {
        "path": trainer._ladder.execution.path,
        "settings": settings.summary,
        "ranOut": settings != estimator.choose(),
        "estimateGiB": round(estimator.peak(taken).total / 2**30, 2),
        "peakGiB": round(card.counts.peak / 2**30, 2),
    }


def main():
    pretend()
    dist.init_process_group("fake", FakeStore(), rank=0, world_size=8)
    DistContext.all_reduce = DistContext.broadcast = lambda *_: None
    cut = StepExecutor.cut  # the second micro-batch meets the first one's gradients, and the rest add nothing
    StepExecutor.cut = lambda *given: cut(*given)[:2]
    plans = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_text(json.dumps({name: measure(config) for name, config in plans.items()}))


if __name__ == "__main__":
    main()
