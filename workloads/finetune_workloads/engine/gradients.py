"""How the ranks' gradients become the global batch's."""

import torch
from torch import Tensor

from finetune_workloads.engine.group import Group
from finetune_workloads.engine.sharding import whole


class ShardedGradients:
    """FSDP2 adds them up during the backward pass, and leaves each rank its slices."""

    def __init__(self, parameters: list[Tensor], group: Group) -> None:
        self._parameters, self._group = parameters, group
        self.loss = torch.zeros((), device=group.device)

    def clear(self) -> None:
        self.loss.zero_()
        for parameter in self._parameters:
            parameter.grad = None

    def add_up(self) -> None:
        self._group.add_up(self.loss)

    def norm(self) -> Tensor:
        return whole(torch.nn.utils.get_total_norm(self._gradients()))

    def scale(self, factor: Tensor) -> None:
        torch._foreach_mul_(self._gradients(), factor)

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]


class ReplicatedGradients:
    """One buffer. Unlike DistributedDataParallel, which regroups its buckets after the first step, its
    layout never changes. Sums therefore round the same way after a resume as without one."""

    def __init__(self, parameters: list[Tensor], group: Group) -> None:
        self._group = group
        sizes = [parameter.numel() for parameter in parameters]
        self._sums = torch.zeros(sum(sizes) + 1, device=group.device)
        self._gradients, self.loss = self._sums[:-1], self._sums[-1]  # the loss rides in the last place
        self._views = list(self._gradients.split(sizes))
        for parameter, view in zip(parameters, self._views, strict=True):
            parameter.grad = view.view_as(parameter)

    def clear(self) -> None:
        self._sums.zero_()

    def add_up(self) -> None:
        self._group.add_up(self._sums)

    def norm(self) -> Tensor:
        return torch.nn.utils.get_total_norm(self._views)

    def scale(self, factor: Tensor) -> None:
        self._gradients.mul_(factor)
