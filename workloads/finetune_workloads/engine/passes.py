"""A micro-batch's way through the model, by the fastest path that the model and the device allow."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from finetune_workloads.engine.aligned_head import align_head
from finetune_workloads.engine.cpu_dropout import use_cpu_dropout
from finetune_workloads.engine.graphs import Graphs, bucket, graphs_are_wanted, in_bucket
from finetune_workloads.engine.optimizer import Optimizer
from finetune_workloads.engine.packing import enable_packing, with_packing
from finetune_workloads.tasks import Task
from finetune_workloads.tasks.task import Batch, on_device

CONVOLUTIONAL = ("convnext", "regnet", "resnet")
"""Tested with channels last, which other models' views of their tensors may not allow."""

_WORTH_PACKING = 0.9  # of the padded size; above it, moving the tokens costs more than the padding


class Passes:
    def __init__(
        self,
        model: Any,
        task: Task,
        optimizer: Optimizer,
        device: torch.device,
        dtype: torch.dtype,
        plain: bool,
    ) -> None:
        self._model, self._task, self._optimizer = model, task, optimizer
        self._device, self._dtype = device, dtype
        on_gpu = device.type == "cuda"
        # Recomputation saves and restores the random state, which a graph cannot.
        captures = on_gpu and graphs_are_wanted() and not (plain or task.spec.training.gradient_checkpointing)
        self._graphs = Graphs(self._backward, device) if captures else None
        # Without graphs, a GPU waits for Python and not for the padding.
        fast = not plain and (captures or not on_gpu)
        self._packs = fast and enable_packing(model)
        self._channels_last = fast and model.config.model_type in CONVOLUTIONAL
        if fast and not on_gpu:
            use_cpu_dropout(model)
        if captures:
            align_head(model)

    def __str__(self) -> str:
        used = {
            "without padding": self._packs,
            "with channels last": self._channels_last,
            "in CUDA graphs": self._graphs,
        }
        return " and ".join(name for name, is_used in used.items() if is_used) or "on the plain path"

    def ready(self, pieces: Iterable[tuple[Batch, float]]) -> Iterable[Batch]:
        """Takes each micro-batch with its loss's weight. It may spoil the gradients and the random state."""
        batches = (self._shaped(piece) | {"weight": torch.tensor(weight)} for piece, weight in pieces)
        if not self._graphs:
            return batches
        for batch in (captured := list(batches)):
            self._graphs.capture(batch)
        return captured

    def backward(self, batch: Batch) -> None:
        """Adds to the gradients. The batch comes from `ready`."""
        if self._graphs:
            self._graphs.run(batch)
        else:
            self._backward(on_device(batch, self._device))

    @torch.no_grad()
    def score(self, piece: Batch) -> Tensor:
        with self._autocast():
            return self._task.score(self._model, on_device(self._laid_out(piece), self._device)).cpu()

    def free_memory(self) -> None:
        self._graphs = self._graphs and Graphs(self._backward, self._device)
        torch.cuda.empty_cache()

    def _backward(self, batch: Batch) -> None:
        with self._autocast():
            loss = self._task.loss(self._model, {name: batch[name] for name in batch if name != "weight"})
        self._optimizer.accumulate(loss * batch["weight"])

    def _shaped(self, piece: Batch) -> Batch:
        if self._graphs and "input_ids" in piece:
            task = self._task
            piece = in_bucket(piece, task.processor.pad_token_id, task.max_length, task.pads_on_left)
        return self._laid_out(piece)

    def _laid_out(self, piece: Batch) -> Batch:
        if self._channels_last:
            return piece | {
                "pixel_values": piece["pixel_values"].contiguous(memory_format=torch.channels_last)
            }
        if not self._packs:
            return piece
        tokens = bucket(int(piece["attention_mask"].sum()), 3 if self._graphs else 5)
        return with_packing(piece, tokens) if tokens <= _WORTH_PACKING * piece["input_ids"].numel() else piece

    def _autocast(self) -> torch.autocast:
        # Each weight is used once in a pass, and a graph must not keep its cast.
        mixed = self._dtype != torch.float32
        return torch.autocast(self._device.type, self._dtype, enabled=mixed, cache_enabled=False)
