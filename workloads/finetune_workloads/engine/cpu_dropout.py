"""Dropout for CPUs, where torch draws each number singly and does attention with it in fp32.

On rows of a few hundred tokens those two took half of a step.
"""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


class _Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return _dropped(values, self.p) / (1 - self.p) if self.training and self.p else values


def use_cpu_dropout(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Dropout and layer.p < 1:
            layer.__class__ = _Dropout


def attention_with_dropout(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, rate: float, scale: float
) -> Tensor:
    """As `scaled_dot_product_attention`, with a boolean mask."""
    scores = (query * scale) @ key.mT
    if mask is not None:  # not infinite: a row of padding may see nothing at all
        scores += scores.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(scores.dtype).min / 2)
    return _dropped(scores.softmax(-1), rate) @ value / (1 - rate)


def _dropped(values: Tensor, rate: float) -> Tensor:
    # Seeded from torch's generator, which each step seeds and recomputation restores.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(values.numel() // 4 + 1)
    kept = bits.view(np.uint16)[: values.numel()] >= round(rate * _LEVELS)
    return values * torch.from_numpy(kept.view(np.uint8)).view(values.shape).to(values.dtype)
