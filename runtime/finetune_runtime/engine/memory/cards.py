"""The GPUs that a plan can be made for without having one."""

from dataclasses import dataclass
from typing import Self

import torch


@dataclass(frozen=True)
class Card:
    name: str
    memory: int
    """In bytes, as torch sees it."""
    has_bf16: bool = True
    """FlashAttention needs the same generation."""
    teraflops: float | None = None
    """Of dense products in 16 bits, by its maker."""

    @classmethod
    def of(cls, device: torch.device) -> Self:
        found = torch.cuda.get_device_properties(device)
        return cls(found.name, found.total_memory, found.major >= 8)


CARDS = {
    name: Card(name, int(gibibytes * 2**30), name != "nvidia-tesla-t4", teraflops)
    for name, gibibytes, teraflops in (
        ("nvidia-tesla-t4", 14.6, 65),
        ("nvidia-l4", 22, 121),
        ("nvidia-tesla-a100", 39.4, 312),
        ("nvidia-a100-80gb", 79, 312),
        ("nvidia-h100-80gb", 79, 989),
        ("nvidia-h100-mega-80gb", 79, 989),
        ("nvidia-h200-141gb", 139, 989),
        ("nvidia-b200", 178, 2250),
    )
}
"""By the names that GKE's node label has, the smallest first."""
