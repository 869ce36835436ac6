"""A model with its optimizer: takes a step, scores rows, exports itself."""

import logging
import tempfile
from math import ceil
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from finetune_api.reasons import JobError, Reason
from finetune_workloads.data.order import Indices, pieces
from finetune_workloads.engine.group import Group
from finetune_workloads.engine.optimizer import Optimizer
from finetune_workloads.engine.precision import choose_dtype
from finetune_workloads.events import Plan
from finetune_workloads.models import ModelSource
from finetune_workloads.runs.files import copy_file
from finetune_workloads.tasks import TASKS
from finetune_workloads.tasks.protocol import Batch

log = logging.getLogger(__name__)


class Learner:
    def __init__(self, plan: Plan, group: Group, total_steps: int) -> None:
        training = plan.spec.training
        self._group, self._seed = group, training.seed
        self.task = TASKS[plan.spec.task]
        self.dtype = choose_dtype(training.precision, group.device)
        share = ceil(training.batch_size / group.size)
        self.micro_batch_size = min(training.micro_batch_size or share, share)
        self.was_split = False

        source = ModelSource(plan.spec.model, plan.model_folder, plan.dataset.revision)
        self._tokenizer = source.tokenizer()
        self._tokenizer.model_max_length = plan.dataset.max_length
        torch.manual_seed(training.seed)
        self.model = self.task.load_model(source, plan.dataset, self._tokenizer).to(group.device)
        for parameter in self.model.parameters():
            # A private copy: weights mapped from their file are not aligned, and sums then round differently.
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
            group.follow_leader(parameter.data)
        self.optimizer = Optimizer(self.model, training, total_steps, group, self.dtype)

    def backward(self, table: pa.Table, batch: Indices, step: int) -> bool:
        """Computes this rank's part of the batch's gradient. False if the GPU ran out of memory."""
        if not self.model.training:
            self.model.train()
        self._seed_dropout(step)
        self.optimizer.clear()
        targets = self.task.count_targets(table.take(batch))
        try:
            for rows in pieces(self._group.share_of(batch), self.micro_batch_size):
                with self._autocast():
                    loss = self.task.loss(self.model, self._collate(table, rows))
                self.optimizer.accumulate(loss / targets)
        except torch.OutOfMemoryError:
            return False
        return True

    @torch.no_grad()
    def score(self, table: pa.Table, rows: Indices) -> list[Tensor] | None:
        """The task's scores for the rows, in pieces. None if the GPU ran out of memory."""
        if self.model.training:
            self.model.eval()
        try:
            with self._autocast():
                batches = (self._collate(table, piece) for piece in pieces(rows, self.micro_batch_size))
                return [self.task.score(self.model, batch).cpu() for batch in batches]
        except torch.OutOfMemoryError:
            return None

    def split_further(self) -> None:
        if self.micro_batch_size == 1:
            raise out_of_gpu_memory("A single row does not fit in the GPU's memory.")
        self.micro_batch_size, self.was_split = ceil(self.micro_batch_size / 2), True
        torch.cuda.empty_cache()
        if self._group.leads:
            log.warning(
                "Out of GPU memory: now %d rows at a time. The batch is the same.", self.micro_batch_size
            )

    def export(self, folder: Path) -> None:
        # save_pretrained renames its files, which a mounted bucket may refuse.
        with tempfile.TemporaryDirectory() as scratch:
            self.model.save_pretrained(scratch)
            self._tokenizer.save_pretrained(scratch)
            for path in Path(scratch).rglob("*"):
                if path.is_file():
                    copy_file(path, folder / path.relative_to(scratch))

    def _collate(self, table: pa.Table, rows: Indices) -> Batch:
        batch = self.task.collate(table.take(rows), self._tokenizer)
        return {name: tensor.to(self._group.device, non_blocking=True) for name, tensor in batch.items()}

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._group.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def _seed_dropout(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self._seed, step, self._group.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._group.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def out_of_gpu_memory(problem: str) -> JobError:
    return JobError(
        Reason.OUT_OF_GPU_MEMORY,
        f"{problem} Choose a larger accelerator, a smaller model or a lower spec.training.maxLength.",
    )
