"""Cross-entropy over a vocabulary, a block of rows at a time.

torch's keeps three more tensors of the logits' shape, in fp32. Its fused one starts before the head, and so
would skip what a model does to its logits, such as Gemma's cap.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

NO_LABEL = -100  # cross_entropy's
BLOCK_LOGITS = {"cpu": 2**20, "cuda": 2**26}
"""A CPU's block stays in its cache. A GPU's is worth a launch."""


def token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The sum over the rows, in fp32."""
    loss: Tensor = _InBlocks.apply(logits, labels)
    return loss


class _InBlocks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor) -> Tensor:
        context.save_for_backward(logits, labels)
        sums = [
            cross_entropy(block.float(), true, reduction="sum") for block, true in _blocks(logits, labels)
        ]
        return torch.stack(sums).sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, None]:
        logits, labels = context.saved_tensors
        gradient, true = torch.empty_like(logits), labels[:, None]
        for block, places, factor, part in _blocks(
            logits, true.clamp(min=0), scale * (true != NO_LABEL), gradient
        ):
            probabilities = block.softmax(-1, dtype=torch.float32)
            part.copy_(probabilities.scatter_(1, places, probabilities.gather(1, places) - 1).mul_(factor))
        return gradient, None


def _blocks(logits: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    rows = max(1, BLOCK_LOGITS[logits.device.type] // logits.shape[1])
    return zip(*(tensor.split(rows) for tensor in (logits, *others)), strict=True)
