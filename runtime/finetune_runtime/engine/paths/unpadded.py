"""The first rung: no padding in the layers, no cast of a weight, and no more logits than one chunk's."""

from typing import Any

import torch
from torch import nn

from finetune_runtime.engine.paths.attention import has_varlen_kernel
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
    if not type(model).__module__.startswith("transformers.models."):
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
            enable_unpadding(self.model, longest)
            varlen = has_varlen_kernel(self.model.config, self._device, self._dtype)
            self._unpadder = Unpadder(
                task.processor.pad_token_id, longest, varlen, self._device.type == "cuda"
            )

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
        model, head = self.model, self.model.get_output_embeddings()
        for name, layer in list(model.named_modules()):
            if type(layer) is nn.Dropout and 0 < layer.p < 1 and self._device.type == "cpu":
                model.set_submodule(name, CpuDropout(layer.p))
        for name, layer in list(model.named_modules()):
            if is_adapted_linear(layer):
                model.set_submodule(name, FusedLoraLinear(layer))
            elif has_batch_norm(layer):
                layer.convolution = FoldedConvolution(layer.convolution, layer.normalization)
                layer.normalization = nn.Identity()
            elif layer is head and type(head) is nn.Linear:
                cap = getattr(model.config, "final_logit_softcapping", None)
                model.set_submodule(name, ChunkedHead(head, self._weights.rounded_head(), self._dtype, cap))
                model.config.final_logit_softcapping = None  # the head applies it now
