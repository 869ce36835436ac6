"""The model as transformers runs it: padded, and an operation at a time. Others are checked against it."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from finetune_runtime.engine.adamw import Update, fused_adamw
from finetune_runtime.engine.devices import on_device
from finetune_runtime.engine.grad_sync import Gradients
from finetune_runtime.tasks.base import Batch, Task


class ExecutionPath(Protocol):
    model: Any

    def lay_out(self, batch: Batch) -> Batch:
        """A collated batch in the form that the other methods take. It stays on the host."""

    def prepare(self, batch: Batch, first: bool) -> None:
        """Whatever `backward` needs that would spoil the gradients and the random state."""

    def backward(self, batch: Batch, first: bool, last: bool) -> None:
        """A step's first micro-batch replaces the gradients, and the others add to them. With the last, they
        may be sent to the other ranks. `batch["weight"]` multiplies the loss."""

    def forward[T](self, function: Callable[[Any, Batch], T], batch: Batch) -> T:
        """`function(model, batch)`, without gradients."""

    def update(self, updates: list[Update]) -> None: ...

    def refresh(self) -> None:
        """Call it once the weights have changed in any other way."""


class PlainPath:
    def __init__(self, model: Any, task: Task, gradients: Gradients, dtype: torch.dtype) -> None:
        self.model, self._task, self._gradients = model, task, gradients
        self._device, self._dtype = gradients.loss.device, dtype

    def lay_out(self, batch: Batch) -> Batch:
        return batch

    def prepare(self, batch: Batch, first: bool) -> None:
        pass

    def backward(self, batch: Batch, first: bool, last: bool) -> None:
        if first:
            self._gradients.clear()
        self._scaled_loss(batch).backward()

    @torch.no_grad()
    def forward[T](self, function: Callable[[Any, Batch], T], batch: Batch) -> T:
        with self._autocast():
            return function(self.model, self._inputs({n: t for n, t in batch.items() if n != "weight"}))

    def update(self, updates: list[Update]) -> None:
        fused_adamw(updates)
        self.refresh()

    def refresh(self) -> None:
        if hasattr(self.model, "reshard"):  # FSDP2 keeps the embeddings gathered after a forward pass
            self.model.reshard()

    def _scaled_loss(self, batch: Batch) -> Tensor:
        inputs = self._inputs(batch)
        weight = inputs.pop("weight")
        with self._autocast():
            loss = self._task.loss(self.model, inputs) * weight
        self._gradients.loss.add_(loss.detach())
        return loss * self._gradients.scale

    def _inputs(self, batch: Batch) -> Batch:
        return on_device(batch, self._device)

    def _autocast(self) -> torch.autocast:
        # Each weight is used once in a pass, and a graph must not keep its cast.
        mixed = self._dtype != torch.float32
        return torch.autocast(self._device.type, self._dtype, enabled=mixed, cache_enabled=False)
