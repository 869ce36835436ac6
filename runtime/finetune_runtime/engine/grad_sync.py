"""How the ranks' gradients become the global batch's."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.fsdp import full_tensor, local_rows

SLICE_SIZE = 2**23
"""32 MB: large enough for the network's full speed, and small enough to begin early in the backward pass."""
_ALIGNMENT = 64


class FlatLayout:
    """Places for some tensors in one buffer, each as aligned as a tensor of its own would be."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._tensors = tensors
        self.starts = [0, *accumulate(-(-tensor.numel() // _ALIGNMENT) * _ALIGNMENT for tensor in tensors)]

    def zeros(self, spare: int = 0) -> tuple[Tensor, dict[Tensor, Tensor]]:
        """A buffer, and each tensor's view of it."""
        buffer = torch.zeros(self.starts[-1] + spare, device=self._tensors[0].device)
        return buffer, {
            tensor: buffer[start : start + tensor.numel()].view(tensor.shape)
            for tensor, start in zip(self._tensors, self.starts, strict=False)
        }


class ShardedGradients:
    """FSDP2 adds them up during the backward pass, and leaves each rank its slices."""

    def __init__(self, parameters: list[Tensor], group: DistContext, scale: Tensor) -> None:
        self._parameters, self._group, self.scale = parameters, group, scale
        self.loss = torch.zeros((), device=group.device)

    def clear(self) -> None:
        self.loss.zero_()
        for parameter in self._parameters:
            parameter.grad = None

    def send_rest(self) -> None:
        self._group.all_reduce(self.loss)

    def wait(self) -> None:
        pass

    def norm(self) -> Tensor:
        found = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        return full_tensor(torch.nn.utils.get_total_norm(found))

    def map_rows(self, function: Callable[[Tensor], Tensor], weights: list[Tensor]) -> list[Tensor]:
        """`function` of the loss and of each weight's gradient, row by row. All ranks get the same."""
        results = [function(self.loss[None])]
        for weight in weights:
            rows, first = local_rows(torch.zeros_like(weight) if weight.grad is None else weight.grad)
            own = function(rows)
            results.append(own.new_zeros(len(weight), *own.shape[1:]))
            results[-1][first : first + len(own)] = own
        for result in results:
            self._group.all_reduce(result)
        return results


class ReplicatedGradients:
    """One buffer, added up in slices from its end, which a backward pass fills first.

    Unlike DistributedDataParallel's buckets, the slices never change, so sums round the same way after a
    resume. Every rank sends all of them in every step, also one that has no rows or has run out of memory.
    """

    def __init__(self, parameters: list[Tensor], group: DistContext, scale: Tensor) -> None:
        """The gradients are of the loss times `scale`."""
        self._group, self.scale = group, scale
        layout = FlatLayout(parameters)
        self._sums, self.views = layout.zeros(spare=1)
        self.buffer, self.loss = self._sums[:-1], self._sums[-1]  # the loss rides in the last place
        self.slices: list[list[Tensor]] = []
        edges: list[int] = []
        for parameter, start in zip(parameters, layout.starts, strict=False):
            parameter.grad = self.views[parameter]
            if not edges or start - edges[-1] >= SLICE_SIZE:
                edges.append(start)
                self.slices.append([])
            self.slices[-1].append(parameter)
        self._parts = self._sums.tensor_split(edges[1:])
        self._whole: set[int] = set()
        self._sent: list[Any] = []

    def clear(self) -> None:
        self._sums.zero_()

    def send(self, number: int) -> None:
        """Says that a slice is whole. It leaves once all that follow it have."""
        if self._group.size > 1:
            self._whole.add(number)
            while (due := len(self._parts) - len(self._sent) - 1) in self._whole:
                self._sent.append(self._group.all_reduce_async(self._parts[due]))

    def send_rest(self) -> None:
        for number in range(len(self._parts)):
            self.send(number)

    def wait(self) -> None:
        sent, self._sent, self._whole = self._sent, [], set()
        for work in sent:
            work.wait()

    def norm(self) -> Tensor:
        return torch.nn.utils.get_total_norm(self.buffer.split(SLICE_SIZE))

    def map_rows(self, function: Callable[[Tensor], Tensor], weights: list[Tensor]) -> list[Tensor]:
        return [function(self.loss[None]), *(function(self.views[weight]) for weight in weights)]


Gradients = ShardedGradients | ReplicatedGradients
