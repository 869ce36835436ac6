"""Runs a transformer's layers on a batch's tokens without its padding.

The layers get all rows as one, and only attention is told where each begins. Embeddings and heads still see
the padded batch, so positions and pooling stay the model's own.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from math import ceil
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import pad

from finetune_runtime.engine.paths.attention import attend, has_varlen_kernel
from finetune_runtime.engine.paths.layout import Layout
from finetune_runtime.tasks.base import Batch, Task
from finetune_runtime.tasks.common.cross_entropy import NO_LABEL

UNPADDABLE = frozenset(
    {"bert", "camembert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta"}
    | {"gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "phi3", "qwen2", "qwen3"}
)
"""Each is tested against its plain form. Another might mix tokens elsewhere, as a convolution does."""

_NAME = "finetune_packed"
_WORTH_UNPADDING = 0.9  # of the padded size; above it, padding again for attention costs more than it saves


def bucket(size: int, bits: int) -> int:
    """Rounds up to so many significant bits, and to a multiple of 8."""
    unit = max(8, 1 << max(0, size.bit_length() - bits))
    return -(-size // unit) * unit


@dataclass(frozen=True)
class Unpadder:
    pad_token_id: int
    longest: int
    varlen: bool
    """Whether attention takes the rows' offsets."""
    few_shapes: bool
    """For CUDA graphs, which have one shape each. It holds on every rung, so all draw the same dropout."""

    @classmethod
    def of(cls, model: Any, task: Task, longest: int, device: torch.device, dtype: torch.dtype) -> Self:
        varlen = has_varlen_kernel(model.config, device, dtype)
        return cls(task.processor.pad_token_id, longest, varlen, device.type == "cuda")

    def lay_out(self, batch: Batch) -> Batch:
        if self.few_shapes:
            batch = self._widened(batch)
        mask = batch["attention_mask"].numpy()
        ends = mask.sum(1).cumsum()
        count = int(ends[-1])
        tokens = min(bucket(count, 4 if self.few_shapes else 5), mask.size)
        layout = {"mask": mask.astype(bool)} if count < mask.size and not self.varlen else {}
        if self.varlen or tokens <= _WORTH_UNPADDING * mask.size:
            layout["kept"] = np.argsort(mask.ravel() == 0, kind="stable")[:tokens]
        if self.varlen:  # the kernel leaves what no row covers unwritten, so filler needs rows of its own
            stretches = np.arange(1, ceil(max(8, tokens / 8) / self.longest) + 1)
            filler = np.minimum(count + stretches * self.longest, tokens)
            layout["offsets"] = np.concatenate([[0], ends, filler]).astype(np.int32)
        return batch | {name: torch.from_numpy(values) for name, values in layout.items()}

    def _widened(self, batch: Batch) -> Batch:
        width = batch["input_ids"].shape[1]
        extra = max(0, min(bucket(width, 1 if self.varlen else 3), self.longest) - width)
        padding = {"input_ids": self.pad_token_id, "attention_mask": 0, "token_type_ids": 0}
        batch = batch | {
            name: pad(batch[name], (0, extra), value=fill) for name, fill in padding.items() if name in batch
        }
        if "positions" in batch:
            positions, count = batch["positions"], len(batch["positions"])
            sides = (0, bucket(count, 3) - count)
            batch["positions"] = pad(positions + positions // width * extra, sides)
            batch["labels"] = pad(batch["labels"], sides, value=NO_LABEL)
        return batch


def layers_of(model: Any) -> nn.ModuleList:
    return next(module for module in model.base_model.modules() if isinstance(module, nn.ModuleList))


def enable_unpadding(model: Any, longest: int, undo: ExitStack) -> None:
    """Until `undo` is closed, the model takes only batches from an `Unpadder`."""
    # transformers makes no mask for an attention that it does not know, and so reads no value back.
    transformers.AttentionInterface.register(_NAME, attend)
    undo.callback(setattr, model.config, "_attn_implementation", model.config._attn_implementation)
    model.config._attn_implementation = _NAME
    layers, rotations = layers_of(model), _Rotations()

    def before_model(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
        rotations.clear()
        has_padding = "mask" in kwargs
        mask = kwargs.pop("mask", kwargs["attention_mask"])
        kept, offsets = kwargs.pop("kept", None), kwargs.pop("offsets", None)
        kwargs["layout"] = Layout(mask, has_padding, kept, offsets, max(longest, mask.shape[1]))

    def before_layer(layer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        layout = kwargs["layout"]
        if kwargs.get("position_embeddings"):
            kwargs["position_embeddings"] = rotations.packed(kwargs["position_embeddings"], layout)
        return ((layout.pack(args[0]), *args[1:]) if layer is layers[0] else args), kwargs

    undo.enter_context(model.register_forward_pre_hook(before_model, with_kwargs=True))
    for layer in layers:
        undo.enter_context(layer.register_forward_pre_hook(before_layer, with_kwargs=True))
    undo.enter_context(layers[-1].register_forward_hook(_after_last_layer, with_kwargs=True))


class _Rotations(dict[Tensor, Tensor]):
    """Rotary embeddings, which many layers share, are packed once in a pass."""

    def packed(self, parts: tuple[Tensor, ...], layout: Layout) -> tuple[Tensor, ...]:
        self.update({part: layout.pack(part) for part in parts if part not in self})
        return tuple(self[part] for part in parts)


def _after_last_layer(_: Any, args: Any, kwargs: dict[str, Any], output: Tensor) -> Any:
    return kwargs["layout"].unpack(output)
