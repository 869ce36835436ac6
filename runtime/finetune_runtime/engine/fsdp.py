"""FSDP2: each rank holds a slice of every weight, and gathers a layer only while it runs."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from finetune_runtime.engine.distributed import DistContext


def shard(model: nn.Module, group: DistContext, dtype: torch.dtype, place: Callable[[Tensor], None]) -> None:
    """A layer at a time, from the mapped files, so that the whole model is never in memory.

    `place` moves a tensor to the device.
    """
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh(group.device.type, (group.size,))
    # Left to autocast, each layer's cast would be kept for the backward pass: a whole model on every GPU.
    # Batch normalisation refuses weights of another dtype than its statistics.
    has_statistics = any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules())
    policy = MixedPrecisionPolicy(None if has_statistics else dtype, torch.float32, cast_forward_inputs=False)
    for module in (*layers_in(model), model):
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.is_floating_point() and not is_sharded(tensor):
                place(tensor)
        unit = fully_shard(module, mesh=mesh, mp_policy=policy)
        # The loss is divided by the global batch's targets already.
        unit.set_gradient_divide_factor(1)
        unit.set_force_sum_reduction_for_comms(True)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "full_tensor")  # importing DTensor would cost every job half a second


def full_tensor(tensor: Any) -> Tensor:
    """Every rank must ask for it."""
    gathered: Tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    return gathered


def local_rows(tensor: Any) -> tuple[Tensor, int]:
    """What this rank holds of it, and the number of the first of those rows."""
    if not is_sharded(tensor):
        return tensor, 0
    mesh = tensor.device_mesh
    return tensor.to_local(), mesh.get_local_rank() * math.ceil(len(tensor) / mesh.size())


def layers_in(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.ModuleList):
        yield from (layer for layer in module if not isinstance(layer, nn.ModuleList | nn.Embedding))
    else:
        for child in module.children():
            yield from layers_in(child)
