"""The first rung: no padding in the layers, no cast of a weight, and no more logits than one chunk's."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from finetune_runtime.engine.paths.batch_norm_folding import FoldedConvolution, has_batch_norm
from finetune_runtime.engine.paths.cpu_dropout import CpuDropout
from finetune_runtime.engine.paths.lora import FusedLoraLinear, is_adapted_linear
from finetune_runtime.engine.paths.plain import PlainPath
from finetune_runtime.engine.paths.unpadding import UNPADDABLE, Unpadder, enable_unpadding
from finetune_runtime.engine.paths.working_copy import WorkingCopy
from finetune_runtime.tasks.base import Batch, Task
from finetune_runtime.tasks.common.chunked_head import ChunkedHead

CONVOLUTIONAL = frozenset({"convnext", "regnet", "resnet"})
"""Tested with channels last, which other models' views of their tensors may not allow."""
IMAGE_MODELS = CONVOLUTIONAL | {"vit"}


def why_unsupported(model: Any, task: Task) -> str | None:
    config = model.config
    own = next(kind for kind in type(model).__mro__ if not kind.__module__.startswith("torch."))  # not FSDP's
    if not own.__module__.startswith("transformers.models."):
        return "The model comes with its own code."
    if config.model_type not in UNPADDABLE | IMAGE_MODELS:
        return f"The faster paths are not tested on {config.model_type} models."
    if task.pads_on_left:
        return "The model's rows are padded on the left."
    return None


class UnpaddedPath(PlainPath):
    def __init__(self, weights: WorkingCopy, task: Task, longest: int) -> None:
        """`longest` is the most tokens in a training row."""
        super().__init__(weights.new_model(), task, weights.gradients, weights.dtype)
        self._weights = weights
        self._replace_layers()
        self._unpadder: Unpadder | None = None
        if self.model.config.model_type in UNPADDABLE:
            enable_unpadding(self.model, longest, ExitStack())
            self._unpadder = Unpadder.of(self.model, task, longest, self._device, self._dtype)

    def lay_out(self, batch: Batch) -> Batch:
        return self._unpadder.lay_out(batch) if self._unpadder else batch

    def backward(self, batch: Batch, first: bool, last: bool) -> None:
        if first:
            self._gradients.loss.zero_()
        with self._weights.collecting(first, last):
            self._scaled_loss(batch).backward()

    def refresh(self) -> None:
        self._weights.refresh()

    def _inputs(self, batch: Batch) -> Batch:
        inputs = super()._inputs(batch)
        if self.model.config.model_type in CONVOLUTIONAL:
            inputs["pixel_values"] = inputs["pixel_values"].to(self._dtype, memory_format=torch.channels_last)
        return inputs

    def _replace_layers(self) -> None:
        model = self.model
        for name, layer in list(model.named_modules()):
            if type(layer) is nn.Dropout and 0 < layer.p < 1 and self._device.type == "cpu":
                model.set_submodule(name, CpuDropout(layer.p))
            elif has_batch_norm(layer):
                layer.convolution = FoldedConvolution(layer.convolution, layer.normalization)
                layer.normalization = nn.Identity()
        replace_products(model, self._weights.rounded_head(), self._dtype, ExitStack())


def replace_products(model: Any, rounded_head: Tensor | None, dtype: torch.dtype, undo: ExitStack) -> None:
    """The adapted layers and a language model's head, until `undo` is closed."""
    head = model.get_output_embeddings()
    for name, layer in list(model.named_modules()):
        if is_adapted_linear(layer):
            model.set_submodule(name, FusedLoraLinear(layer))
        elif layer is head and type(head) is nn.Linear:
            cap = getattr(model.config, "final_logit_softcapping", None)
            model.set_submodule(name, ChunkedHead(head, rounded_head, dtype, cap))
            if cap:  # the head applies it now
                model.config.final_logit_softcapping = None
                undo.callback(setattr, model.config, "final_logit_softcapping", cap)
        else:
            continue
        undo.callback(model.set_submodule, name, layer)
