"""A language model's head and loss together, a chunk of tokens at a time.

Each chunk's gradient is computed at once, so its logits need not be kept. For a vocabulary of 128,000 they
would take half a megabyte for each token.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from finetune_runtime.tasks.common.cross_entropy import BLOCK_LOGITS, NO_LABEL

CHUNK_LOGITS = {"cpu": 2**26, "cuda": 2**26}
"""Enough rows that reading the head's weights for each chunk costs little."""
_HEADROOM = 64  # or a sum over many rows could overflow fp16, whatever the loss scale
_ALIGNMENT = 64  # a GPU's fast products refuse a size such as GPT-2's 50,257


class ChunkedHead(nn.Module):
    """Stands in for the head and passes its input on, which `loss` then takes in place of logits."""

    def __init__(
        self, head: nn.Linear, rounded: Tensor | None, dtype: torch.dtype, cap: float | None
    ) -> None:
        """`rounded` is a copy of the weight in that dtype, if one is kept up to date."""
        super().__init__()
        self.linear, self.dtype, self.cap = head, dtype, cap
        self.rounded, self.cross_entropy = rounded, _cross_entropy

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden

    def loss(self, hidden: Tensor, labels: Tensor) -> Tensor:
        """The sum over the rows, in fp32."""
        learns, weight, bias = torch.is_grad_enabled(), self.linear.weight, self.linear.bias
        with torch.autocast(hidden.device.type, enabled=False):
            loss: Tensor = _Loss.apply(hidden.to(self.dtype), weight, bias, labels, self, learns)
        return loss


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        head: ChunkedHead,
        learns: bool,
    ) -> Tensor:
        size, device = len(weight), hidden.device.type
        matrix, offsets = _aligned(weight if head.rounded is None else head.rounded, bias, hidden.dtype)
        rows, block = (max(1, logits[device] // len(matrix)) for logits in (CHUNK_LOGITS, BLOCK_LOGITS))
        losses, of_hidden, of_weight, of_bias = [], [], None, None
        for chunk, true in zip(hidden.split(rows), labels.split(rows), strict=True):
            logits = linear(chunk, matrix, offsets)
            for part, its_labels in zip(logits.split(block), true.split(block), strict=True):
                losses.append(head.cross_entropy(part.detach(), its_labels, size, head.cap, learns))
            if learns:  # `logits` now holds their gradient
                counts = (true != NO_LABEL)[:, None].to(logits.dtype)
                of_hidden.append((logits @ matrix).mul_(counts))
                if context.needs_input_grad[1]:
                    of_weight = _added(of_weight, logits.T @ (chunk * (counts / _HEADROOM)))
                if context.needs_input_grad[2]:
                    of_bias = _added(of_bias, (counts.T / _HEADROOM @ logits)[0])
        if learns:
            context.gradients = (
                torch.cat(of_hidden),
                *(None if each is None else each[:size] for each in (of_weight, of_bias)),
            )
        return torch.stack(losses).sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        (of_hidden, *of_head), context.gradients = context.gradients, None
        scale = scale[None]  # with a dimension, it makes the products fp32
        scaled = (None if each is None else each * (scale * _HEADROOM) for each in of_head)
        return of_hidden * scale, *scaled, None, None, None


def _aligned(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    extra = -len(weight) % _ALIGNMENT if len(weight) % 8 else 0
    if extra:
        matrix = weight.new_empty(len(weight) + extra, weight.shape[1], dtype=dtype)
        matrix[: len(weight)], matrix[len(weight) :] = weight, 0
    else:
        matrix = weight.to(dtype)
    return matrix, None if bias is None else pad(bias.to(dtype), (0, extra))


def _added(total: Tensor | None, part: Tensor) -> Tensor:
    return part if total is None else total.float().add_(part)


def _cross_entropy(logits: Tensor, labels: Tensor, size: int, cap: float | None, learns: bool) -> Tensor:
    """Of the first `size` columns. If it learns, it overwrites the logits with their gradient."""
    true = labels.clamp(min=0)[:, None]
    if cap:
        squashed = (logits / cap).tanh()
        torch.mul(squashed, cap, out=logits)
    if size < logits.shape[1]:
        logits[:, size:] = -torch.inf
    log_probabilities = logits.log_softmax(-1, dtype=torch.float32)
    of_true = log_probabilities.gather(1, true)
    if learns:
        logits.copy_(log_probabilities.exp_()).scatter_(1, true, of_true.expm1().to(logits.dtype))
        if cap:
            logits.mul_(1 - squashed * squashed)
    return -(of_true[:, 0] * (labels != NO_LABEL)).sum()
