"""AdamW with its schedule, clipping and loss scale."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from finetune_api.spec import BuiltInSpec, Training
from finetune_runtime.engine.adamw import Update
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.fsdp import is_sharded
from finetune_runtime.engine.grad_sync import FlatLayout, Gradients, ReplicatedGradients, ShardedGradients
from finetune_runtime.engine.loss_scale import LossScale

_LARGEST_TENSOR = 2**30

_Columns = tuple[list[Tensor], list[Tensor], list[Tensor], list[Tensor]]
"""Weights, gradients, and the two moments."""


class Optimizer:
    """All of its memory is taken at the start, so that only forward and backward passes can run out."""

    def __init__(
        self,
        weights: dict[str, Tensor],
        spec: BuiltInSpec,
        total_steps: int,
        group: DistContext,
        dtype: torch.dtype,
    ) -> None:
        self._weights, self._training, self._peak_rate = weights, spec.training, spec.learning_rate
        self.loss_scale = LossScale(group.device, enabled=dtype == torch.float16)
        # Those without weight decay come first. They are all over the model, and so the last to be whole.
        ordered = sorted(weights.values(), key=_decays)
        self._flat: dict[bool, Any] = {}
        self.gradients: Gradients
        if is_sharded(ordered[0]):
            self.gradients = ShardedGradients(ordered, group, self.loss_scale.value)
            self._moments = [{weight: torch.zeros_like(weight) for weight in ordered} for _ in range(2)]
        else:
            self._flatten(ordered, group)
        self._steps = torch.zeros(len(weights), device=group.device)
        self._total_steps = total_steps

    def learning_rate(self, step: int) -> float:
        return self._peak_rate * schedule_at(step, self._total_steps, self._training)

    @torch.no_grad()
    def update(self, step: int, apply: Callable[[list[Update]], None]) -> Tensor:
        """Applies the global batch's gradient. Returns its loss, or NaN if the gradient was not finite."""
        divisor = self.loss_scale.value
        norm = self.gradients.norm() / divisor
        if max_norm := self._training.max_grad_norm:
            divisor = divisor * ((norm + 1e-6) / max_norm).clamp(min=1.0)
        overflowed = (~norm.isfinite()).float() if self.loss_scale.enabled else None
        rate, decay = self.learning_rate(step), self._training.weight_decay
        apply(
            [
                Update(*columns, rate, decay if decays else 0.0, self._steps[0], divisor, overflowed)
                for decays, columns in self._groups()
            ]
        )
        self._steps.add_(1 if overflowed is None else 1 - overflowed)
        if overflowed is None:
            return self.gradients.loss + 0 * norm
        self.loss_scale.update(overflowed)  # in fp16 that is routine, and the step was skipped
        return self.gradients.loss.clone()

    def tensors(self) -> dict[str, Tensor]:
        means, squares = self._moments
        return {
            f"{name}/{key}": tensor
            for (name, weight), step in zip(self._weights.items(), self._steps, strict=True)
            for key, tensor in (("step", step), ("exp_avg", means[weight]), ("exp_avg_sq", squares[weight]))
        }

    def _flatten(self, ordered: list[Tensor], group: DistContext) -> None:
        """A few long tensors cost Python less than hundreds of short ones."""
        layout = FlatLayout(ordered)
        values, places = layout.zeros()
        for weight in ordered:
            weight.data = places[weight].copy_(weight.detach())
        self.gradients = gradients = ReplicatedGradients(ordered, group, self.loss_scale.value)
        moments = [layout.zeros() for _ in range(2)]
        self._moments = [views for _, views in moments]
        buffers = [values, gradients.buffer, *(buffer for buffer, _ in moments)]
        edge = layout.starts[sum(not _decays(weight) for weight in ordered)]
        for decays, part in ((False, slice(edge)), (True, slice(edge, None))):
            if len(values[part]):
                self._flat[decays] = tuple(list(buffer[part].split(_LARGEST_TENSOR)) for buffer in buffers)

    def _groups(self) -> Iterator[tuple[bool, _Columns]]:
        yield from self._flat.items()
        for decays in () if self._flat else (False, True):
            rows: list[Any] = [
                (weight, weight.grad, *(moments[weight] for moments in self._moments))
                for weight in self._weights.values()
                if _decays(weight) == decays and weight.grad is not None
            ]
            if rows:
                columns: Any = [[each.to_local() for each in column] for column in zip(*rows, strict=True)]
                yield decays, columns


def schedule_at(step: int, total_steps: int, training: Training) -> float:
    """As transformers' schedules, whose module takes a second to load."""
    warmup = int(training.warmup_ratio * total_steps)
    if step < warmup:
        return step / warmup
    span = max(1, total_steps - warmup)
    if training.schedule == "cosine":
        return (1 + math.cos(math.pi * (step - warmup) / span)) / 2
    return (total_steps - step) / span if training.schedule == "linear" else 1.0


def _decays(weight: Tensor) -> bool:
    return weight.ndim > 1
