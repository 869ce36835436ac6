"""Dropout for CPUs, where torch draws each number singly: on rows of a few hundred tokens, half of a step."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


class CpuDropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropped(values, self.p) / (1 - self.p) if self.training else values


def dropped(values: Tensor, rate: float) -> Tensor:
    """Not scaled. The seed is from torch's generator, which each step seeds and recomputation restores."""
    kept = _draw(torch.randint(2**62, ()), values.numel(), rate)
    return values * kept.view(values.shape).to(values.dtype)  # type: ignore[no-any-return]


@torch.library.custom_op("finetune::draw", mutates_args=())  # so that a compiler can leave it be
def _draw(seed: Tensor, count: int, rate: float) -> Tensor:
    bits = np.random.SFC64(int(seed)).random_raw(count // 4 + 1)
    return torch.from_numpy((bits.view(np.uint16)[:count] >= round(rate * _LEVELS)).view(np.uint8))


_draw.register_fake(lambda seed, count, rate: seed.new_empty(count, dtype=torch.uint8))
