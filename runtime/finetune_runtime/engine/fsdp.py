"""FSDP2: each rank holds a slice of every weight, and gathers a layer only while it runs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from finetune_runtime.engine.distributed import DistContext


def shard(model: nn.Module, group: DistContext) -> None:
    """A layer at a time, from the mapped files, so that the whole model is never in memory."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(group.device.type, (group.size,))
    for module in (*_layers(model), model):
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.is_floating_point() and not is_sharded(tensor):
                tensor.data = tensor.data.float().contiguous()
        unit = fully_shard(module, mesh=mesh)
        # The loss is divided by the global batch's targets already.
        unit.set_gradient_divide_factor(1)
        unit.set_force_sum_reduction_for_comms(True)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "full_tensor")  # importing DTensor would cost every job half a second


def full_tensor(tensor: Any) -> Tensor:
    """Every rank must ask for it."""
    gathered: Tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    return gathered


@torch.no_grad()
def load_shard(tensor: Any, values: Tensor) -> None:
    """Takes this rank's slice of the whole tensor's values."""
    if is_sharded(tensor):
        from torch.distributed.tensor import distribute_tensor

        values = distribute_tensor(values, tensor.device_mesh, tensor.placements, src_data_rank=None)
    tensor.copy_(values)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.ModuleList):
        yield from (layer for layer in module if not isinstance(layer, nn.ModuleList | nn.Embedding))
    else:
        for child in module.children():
            yield from _layers(child)
