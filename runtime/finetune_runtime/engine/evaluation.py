"""Runs a task's evaluator over every row of a split once, on all ranks."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import make_micro_batches
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.step import Fault, StepExecutor
from finetune_runtime.tasks.base import Evaluator, Outputs


def evaluate(
    evaluator: Evaluator,
    rows: ArrowDataset,
    executor: StepExecutor,
    group: DistContext,
    must_stop: Callable[[], bool],
    recover: Callable[[Fault], None],
) -> Outputs | None:
    """None if any rank was told to stop. `must_stop` is asked after each batch."""
    collected: dict[str, list[Tensor]] = defaultdict(list)
    # Longest first: rows of like length need little padding, and memory runs out early or not at all.
    batch_size = executor.task.spec.training.batch_size
    for batch in make_micro_batches(np.arange(len(rows)), rows.sizes, batch_size, None):
        while True:
            results, fault = executor.forward(evaluator.step, rows, batch)
            failed, stopping = group.any_rank(bool(fault), must_stop())
            if stopping:
                return None
            if not failed:
                break
            recover(fault)
        for outputs, numbers in results:
            for name, tensor in (outputs | {"row": torch.tensor(numbers)}).items():
                collected[name].append(tensor)
    joined = group.gather_tensors({name: torch.cat(parts) for name, parts in collected.items()})
    return {
        name: (each.double() if each.is_floating_point() else each).numpy() for name, each in joined.items()
    }
