"""A model with its optimizer: computes a batch's gradient, and scores rows."""

import logging
from collections.abc import Iterator
from math import ceil

import numpy as np
import torch
from torch import Tensor

from finetune_api.reasons import JobError, Reason
from finetune_workloads.data.order import Indices, pieces_within
from finetune_workloads.engine.building import model_to_train, set_training, trainable
from finetune_workloads.engine.collator import Collator
from finetune_workloads.engine.group import Group
from finetune_workloads.engine.optimizer import Optimizer
from finetune_workloads.engine.passes import Passes
from finetune_workloads.engine.precision import choose_dtype
from finetune_workloads.events import Plan
from finetune_workloads.runs.split import Split
from finetune_workloads.tasks import Task
from finetune_workloads.tasks.task import Batch

log = logging.getLogger(__name__)

CPU_TOKENS = 2048
"""What a CPU takes at a time. Unlike a GPU it does not say when it is full, and more is no faster."""


class Learner:
    def __init__(self, plan: Plan, task: Task, group: Group, total_steps: int, plain: bool = False) -> None:
        """`plain` turns the fast paths off, to check them against."""
        training = plan.spec.training
        self.task, self.device = task, group.device
        self._group, self._seed = group, training.seed
        self.dtype = choose_dtype(training.precision, group.device)
        self.sharded = training.sharded and group.size > 1
        share = ceil(training.batch_size / group.size)
        self.micro_batch_size = min(training.micro_batch_size or share, share)
        self.was_split = False
        self._max_tokens = (
            CPU_TOKENS if group.device.type == "cpu" and not training.micro_batch_size else None
        )

        self._collator = Collator(task, training.seed)
        self.model = model_to_train(plan, task, group, self.dtype, self.sharded)
        set_training(self.model)
        self.weights = trainable(self.model)
        self.optimizer = Optimizer(self.weights, plan.spec, total_steps, group, self.dtype)
        self.passes = Passes(
            self.model, task, self.optimizer, group.device, self.dtype, plain or self.sharded
        )

    def expect(self, split: Split, batch: Indices, epoch: int) -> None:
        """Takes the batch that follows the coming one."""
        self._collator.start(split, self._cut(split, batch, self._group.rank), epoch)

    def backward(self, split: Split, batch: Indices, step: int, epoch: int) -> bool:
        """Computes this rank's part of the batch's gradient. False if the GPU ran out of memory."""
        if not self.model.training:
            set_training(self.model)
        weight = 1 / int(split.targets[batch].sum())
        try:
            pieces = self.passes.ready(
                (piece, weight * bool(len(rows))) for piece, rows in self._pieces(split, batch, epoch)
            )
            self._seed_dropout(step)
            self.optimizer.clear()
            for piece in pieces:
                self.passes.backward(piece)
        except torch.OutOfMemoryError:
            self._require_splittable()
            return False
        return True

    def score(self, split: Split, batch: Indices) -> list[Tensor] | None:
        """The task's scores for this rank's rows, in pieces. None if the GPU ran out of memory."""
        if self.model.training:
            self.model.eval()
        try:
            scored = [
                self._numbered(self.passes.score(piece), rows)
                for piece, rows in self._pieces(split, batch, None)
            ]
        except torch.OutOfMemoryError:
            self._require_splittable()
            return None
        return [scores for scores in scored if len(scores)]

    def split_further(self) -> None:
        if self.micro_batch_size == 1:
            raise out_of_gpu_memory("A single row does not fit in the GPU's memory.")
        self.micro_batch_size, self.was_split = ceil(self.micro_batch_size / 2), True
        self.passes.free_memory()
        if self._group.leads:
            log.warning(
                "Out of GPU memory: now %d rows at a time. The batch is the same.", self.micro_batch_size
            )

    def _pieces(self, split: Split, batch: Indices, epoch: int | None) -> Iterator[tuple[Batch, Indices]]:
        """This rank's micro-batches with their rows. Sharded ranks must all run equally many, so some may
        run one that has no rows to count for."""
        group, own = self._group, self._cut(split, batch, self._group.rank)
        turns = max(len(self._cut(split, batch, r)) for r in range(group.size)) if self.sharded else len(own)
        for turn in range(turns):
            rows = own[turn] if turn < len(own) else batch[-1:]
            yield self._collator.take(split, rows, epoch), rows if turn < len(own) else rows[:0]

    def _cut(self, split: Split, batch: Indices, rank: int) -> list[Indices]:
        share = self._group.share_of(batch, rank)
        return pieces_within(share, split.sizes, self.micro_batch_size, self._max_tokens)

    def _numbered(self, scores: Tensor, rows: Indices) -> Tensor:
        """A classifier's scores get their rows' numbers as a last column, to find its mistakes by."""
        if not len(rows):
            return scores[:0]
        return (
            torch.cat([scores.double(), torch.tensor(rows)[:, None]], dim=1) if self.task.labels else scores
        )

    def _require_splittable(self) -> None:
        if self.sharded:  # the other ranks are waiting within a layer
            problem = f"{self.micro_batch_size} rows at a time do not fit in the GPU's memory."
            raise out_of_gpu_memory(
                f"{problem} Sharded, a job cannot lower spec.training.microBatchSize by itself."
            )

    def _seed_dropout(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self._seed, step, self._group.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def out_of_gpu_memory(problem: str) -> JobError:
    return JobError(
        Reason.OUT_OF_GPU_MEMORY,
        f"{problem} Choose a larger accelerator, or set spec.model.lora, or gradientCheckpointing, sharded or"
        " a lower maxLength in spec.training.",
    )
