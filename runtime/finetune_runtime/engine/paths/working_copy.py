"""The trained weights as the fast paths use them, and the way back for their gradients.

Autocast would cast each matrix in every pass, cast its gradient back, and add that to a cleared buffer. Here
the matrices are cast once a step, and a gradient is written to its place once.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from finetune_runtime.engine.grad_sync import ReplicatedGradients

_CAST_BY_AUTOCAST = (nn.Linear, nn.Conv2d, Conv1D)


def only_multiplied(model: Any) -> set[Tensor]:
    """The parameters that autocast always rounds, so that keeping them rounded changes no result."""
    found: dict[bool, set[Tensor]] = {True: set(), False: set()}
    for layer in model.modules():
        found[type(layer) in _CAST_BY_AUTOCAST].update(layer.parameters(recurse=False))
    return found[True] - found[False]


class WorkingCopy:
    def __init__(self, model: Any, gradients: ReplicatedGradients, dtype: torch.dtype) -> None:
        self._model, self.gradients, self.dtype = model, gradients, dtype
        self._rounded = None if dtype == torch.float32 else torch.zeros_like(gradients.buffer, dtype=dtype)
        self._copies: dict[Tensor, Tensor] = {}
        head = model.get_output_embeddings()
        multiplied, of_head = only_multiplied(model), set(head.parameters() if head else ())
        for weight in gradients.views if self._rounded is not None else ():
            if weight in multiplied or weight in of_head:
                self._copies[weight] = self._copy(weight)
        # The gradients of the head's chunks add up in fp32.
        self._working = {
            weight: nn.Parameter((weight if weight in of_head else self._copies.get(weight, weight)).detach())
            for weight in gradients.views
        }
        self.refresh()
        self._missing: list[int] = []
        self._first = self._last = False
        for number, weights in enumerate(gradients.slices):
            for weight in weights:
                self._working[weight].register_post_accumulate_grad_hook(partial(self._arrived, number))

    def new_model(self) -> Any:
        """The model's layers again, on these weights. Changing them leaves the plain path as it is."""
        model = self._model
        shared: dict[int, Any] = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        shared |= {id(layer): layer for layer in model.modules() if hasattr(layer, "quant_state")}
        return copy.deepcopy(model, shared | {id(weight): own for weight, own in self._working.items()})

    def rounded_head(self) -> Tensor | None:
        head = self._model.get_output_embeddings()
        return self._copies.get(head.weight) if type(head) is nn.Linear else None

    def rounded_beside(self, gradient: Tensor) -> Tensor | None:
        """The copy's part for a part of the gradients' buffer, whose layout it has."""
        if self._rounded is None:
            return None
        return self._rounded.as_strided(gradient.shape, gradient.stride(), gradient.storage_offset())

    @torch.no_grad()
    def refresh(self, only_filters: bool = False) -> None:
        """Convolutions' filters are channels-last, and so not in the flat copy."""
        if stale := [weight for weight in self._copies if weight.ndim == 4 or not only_filters]:
            torch._foreach_copy_([self._copies[weight] for weight in stale], stale)

    @contextmanager
    def collecting(self, first: bool, last: bool) -> Iterator[None]:
        """Around a backward pass. Each slice of the gradient is stored as soon as it is whole."""
        self._first, self._last = first, last
        self._missing = [len(weights) for weights in self.gradients.slices]
        try:
            yield
        except Exception:
            for own in self._working.values():
                own.grad = None
            raise
        for number, missing in enumerate(self._missing):
            if missing:
                self._store(number)

    def _copy(self, weight: Tensor) -> Tensor:
        flat = self.rounded_beside(self.gradients.views[weight])
        assert flat is not None
        return torch.empty_like(flat, memory_format=torch.channels_last) if weight.ndim == 4 else flat

    def _arrived(self, number: int, _: Tensor) -> None:
        self._missing[number] -= 1
        if not self._missing[number]:
            self._store(number)

    @torch.no_grad()
    def _store(self, number: int) -> None:
        # One launch takes many tensors, but only of one kind.
        kinds: dict[object, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight in self.gradients.slices[number]:
            own, place = self._working[weight], self.gradients.views[weight]
            if own.grad is not None:
                kinds[own.dtype, own.is_contiguous()].append((place, own.grad))
                own.grad = None
            elif self._first:
                place.zero_()
        for pairs in kinds.values():
            places, found = zip(*pairs, strict=True)
            (torch._foreach_copy_ if self._first else torch._foreach_add_)(places, found)
        if self._last:
            self.gradients.send(number)
