"""The third rung: each layer's small operations fused by torch.compile. Layers of a kind share their code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from finetune_runtime.engine.adamw import Update
from finetune_runtime.engine.paths.unpadded import CONVOLUTIONAL, UnpaddedPath
from finetune_runtime.engine.paths.unpadding import UNPADDABLE, layers_of
from finetune_runtime.engine.paths.working_copy import WorkingCopy
from finetune_runtime.tasks.base import Batch, Task
from finetune_runtime.tasks.common.chunked_head import ChunkedHead


def compiled(function: Any) -> Any:
    # With torch's own dropout, a seed gives the same masks as on the rungs below. So the check can compare
    # the very code that trains, and nothing is compiled twice.
    return torch.compile(function, fullgraph=True, options={"fallback_random": True})


class CompiledPath(UnpaddedPath):
    """It compiles in its first pass alone. What does not fit that code later runs uncompiled, as validation
    does, so a step never keeps an evicted job waiting for a compiler."""

    def __init__(self, weights: WorkingCopy, task: Task, longest: int) -> None:
        super().__init__(weights, task, longest)
        torch.compiler.reset()  # an earlier trial's code would count towards the limit on recompiling
        self._has_compiled = False
        model, kind = self.model, self.model.config.model_type
        # A convolutional network's layers all differ in size, so they have nothing to share.
        for layer in [model.base_model.encoder] if kind in CONVOLUTIONAL else layers_of(model):
            layer.forward = compiled(layer.forward)
            layer.register_forward_pre_hook(
                _mark_text if kind in UNPADDABLE else _mark_images, with_kwargs=True
            )
        if isinstance(head := model.get_output_embeddings(), ChunkedHead):
            head.cross_entropy = _with_any_rows(compiled(head.cross_entropy))
        self._kernel = None
        if self._device.type == "cuda":  # torch brings Triton only with CUDA
            from finetune_runtime.engine.paths.adamw_kernel import adamw_and_round, check_kernel

            check_kernel(self._device, self._dtype)
            self._kernel = adamw_and_round

    def backward(self, batch: Batch, first: bool, last: bool) -> None:
        with torch.compiler.set_stance("eager_on_recompile" if self._has_compiled else "default"):
            super().backward(batch, first, last)
        self._has_compiled = True

    def update(self, updates: list[Update]) -> None:
        if self._kernel is None:
            super().update(updates)
            return
        for update in updates:
            self._kernel(update, [self._weights.rounded_beside(part) for part in update.gradients])
        self._weights.refresh(only_filters=True)

    def forward[T](self, function: Callable[[Any, Batch], T], batch: Batch) -> T:
        with torch.compiler.set_stance("force_eager"):
            return super().forward(function, batch)


def _varies(tensor: Tensor | None, *dimensions: int) -> None:
    """`dynamic=True` would tie the tokens to any other size that they happen to equal at first."""
    for dimension in dimensions if tensor is not None else ():
        torch._dynamo.maybe_mark_dynamic(tensor, dimension)


def _mark_images(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
    _varies(_with_gradient(args[0]), 0)


def _mark_text(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
    layout = kwargs["layout"]
    for tensor in (_with_gradient(args[0]), *(kwargs.get("position_embeddings") or ())):
        _varies(tensor, 0, 1)
    _varies(layout.mask, 0, 1)
    _varies(layout.kept, 0)
    _varies(layout.offsets, 0)


def _with_gradient(hidden: Tensor) -> Tensor:
    """Under LoRA the first layer's input needs none, which would make that layer a kind of its own."""
    return hidden.requires_grad_() if torch.is_grad_enabled() else hidden


def _with_any_rows(cross_entropy: Any) -> Any:
    def marked(logits: Tensor, labels: Tensor, *others: Any) -> Any:
        _varies(logits, 0)
        _varies(labels, 0)
        return cross_entropy(logits, labels, *others)

    return marked
