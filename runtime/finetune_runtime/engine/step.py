"""A model with its optimizer: computes a batch's gradient, and scores rows."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import Indices, RowRng, make_micro_batches
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.devices import choose_dtype
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.global_batch import GlobalBatch
from finetune_runtime.engine.memory.budget import MemoryBudget
from finetune_runtime.engine.model import build_model, recomputable_layers, recompute, set_training, trainable
from finetune_runtime.engine.optimizer import Optimizer
from finetune_runtime.engine.paths.plain import ExecutionPath, PlainPath
from finetune_runtime.engine.paths.sketch import WrongResult
from finetune_runtime.tasks.base import Batch, Task

log = logging.getLogger(__name__)

CPU_TOKENS = 2048
"""What a CPU takes at a time. Unlike a GPU it does not say when it is full, and more is no faster."""


@dataclass(frozen=True)
class Fault:
    """What went wrong in a pass. The exception itself would keep the pass's tensors alive."""

    out_of_memory: bool = False
    error: str | None = None
    unexpected: bool = False
    """Whether that is an exception, rather than a wrong result."""

    def __bool__(self) -> bool:
        return self.out_of_memory or bool(self.error)


def fault_of(work: Callable[[], object]) -> Fault:
    try:
        work()
    except torch.OutOfMemoryError:
        return Fault(out_of_memory=True)
    except WrongResult as wrong:
        return Fault(error=str(wrong))
    except Exception as error:
        log.debug("A fast path failed.", exc_info=True)
        return Fault(
            error=f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}", unexpected=True
        )
    return Fault()


class StepExecutor:
    def __init__(
        self, config: TrainConfig, task: Task, group: DistContext, total_steps: int, longest: int
    ) -> None:
        """`longest` is the most tokens in a training row."""
        training = config.spec.training
        self.task, self.device = task, group.device
        self._group, self._seed = group, training.seed
        self.dtype = choose_dtype(training.precision, group.device)
        self.memory = MemoryBudget(config, group, longest)
        self.sharded = self.memory.settings.sharded
        self._cpu_tokens = (
            CPU_TOKENS if group.device.type == "cpu" and not training.micro_batch_size else None
        )
        self._recomputing = WeakKeyDictionary[Any, int]()
        torch.backends.cuda.enable_cudnn_sdp(False)  # it takes up to a second to plan for each new shape

        try:
            self.model = build_model(config, task, group, self.dtype, self.sharded)
            self.weights = trainable(self.model)
            self.optimizer = Optimizer(self.weights, config.spec, total_steps, group, self.dtype)
        except torch.OutOfMemoryError:
            self.memory.restart("The model and its optimizer do not fit in the GPU's memory.")
        set_training(self.model)
        self.memory.limit_to(len(recomputable_layers(self.model)))
        self.gradients = self.optimizer.gradients
        self.plain = PlainPath(self.model, task, self.gradients, self.dtype)
        self.path: ExecutionPath = self.plain

    def collate(self, split: ArrowDataset, rows: Indices, epoch: int | None) -> Batch:
        return self.task.collate(split.take(rows), RowRng(self._seed, epoch, rows))

    def micro_batches(self, split: ArrowDataset, batch: Indices, epoch: int) -> list[Batch]:
        """This rank's, each with the weight of its loss."""
        weight = 1 / int(split.targets[batch].sum())
        return [
            micro_batch | {"weight": torch.tensor(weight * bool(len(rows)))}
            for micro_batch, rows in self._collated(split, batch, epoch)
        ]

    def backward(self, micro_batches: list[Batch], step: int, gives_up: Callable[[], bool] = bool) -> Fault:
        """Computes this rank's part of the gradient and sends it, whatever went wrong. `gradients.wait()`
        must follow. `gives_up` is asked between micro-batches."""
        fault = self._guarded(lambda: self._backward(micro_batches, step, gives_up))
        self.gradients.send_rest()
        return fault

    def update(self, step: int) -> Tensor:
        return self.optimizer.update(step, self.path.update)

    def forward[T](
        self, function: Callable[[Any, Batch], T], split: ArrowDataset, batch: Indices
    ) -> tuple[list[tuple[T, Indices]], Fault]:
        """What the function gives for each of this rank's micro-batches in evaluation, with its rows."""
        path, micro_batches = self.path, list(self._collated(split, batch, None))
        results: list[tuple[T, Indices]] = []
        if path.model.training:
            path.model.eval()
        lazily = ((path.forward(function, path.lay_out(each)), rows) for each, rows in micro_batches)
        fault = self._guarded(lambda: results.extend(lazily))
        return [(result, rows) for result, rows in results if len(rows)], fault

    def apply_recomputation(self, *paths: ExecutionPath) -> None:
        """Each path has layers of its own."""
        for path in paths:
            if self._recomputing.get(path.model) != (count := self.memory.settings.recomputed_layers):
                recompute(path.model, count)
                self._recomputing[path.model] = count

    def agreed(self, *flags: bool) -> list[bool]:
        """Sharded ranks run each layer together, so one's flag is everyone's."""
        return self._group.any_rank(*flags) if self.sharded and flags else list(flags)

    def cut(self, split: ArrowDataset, batch: Indices, rank: int) -> list[Indices]:
        share = self._group.share_of(batch, rank)
        tokens = self.memory.settings.max_tokens or self._cpu_tokens
        return make_micro_batches(share, split.sizes, self.memory.rows, tokens)

    def _backward(self, micro_batches: list[Batch], step: int, gives_up: Callable[[], bool]) -> None:
        if not self.path.model.training:
            set_training(self.path.model)
        self.apply_recomputation(self.path)
        seed = np.random.SeedSequence([self._seed, step, self._group.rank]).generate_state(1)[0]
        GlobalBatch(micro_batches, self.path, self._group, int(seed), gives_up).train(self.task)
        if not micro_batches:
            self.gradients.clear()

    def _guarded(self, work: Callable[[], None]) -> Fault:
        """There is nothing to step down to from the plain path, and sharded ranks cannot leave a pass alone.
        So their errors end the attempt."""
        if self.path is not self.plain and not self.sharded:
            return fault_of(work)
        try:
            work()
        except torch.OutOfMemoryError:
            if not self.sharded:
                return Fault(out_of_memory=True)
            self.memory.restart("A single row does not fit in the GPU's memory.", in_a_pass=True)
        return Fault()

    def _collated(
        self, split: ArrowDataset, batch: Indices, epoch: int | None
    ) -> Iterator[tuple[Batch, Indices]]:
        """This rank's micro-batches with their rows. Sharded ranks must all run equally many, so some may
        run one that has no rows to count for."""
        group, own = self._group, self.cut(split, batch, self._group.rank)
        count = max(len(self.cut(split, batch, r)) for r in range(group.size)) if self.sharded else len(own)
        for index in range(count):
            rows = own[index] if index < len(own) else batch[-1:]
            yield self.collate(split, rows, epoch), rows if index < len(own) else rows[:0]
