"""A step of AdamW, and torch's kernel for it."""

from typing import NamedTuple

from torch import Tensor
from torch.optim.adamw import adamw

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Update(NamedTuple):
    weights: list[Tensor]
    gradients: list[Tensor]
    means: list[Tensor]
    squares: list[Tensor]
    learning_rate: float
    weight_decay: float
    steps_taken: Tensor
    divisor: Tensor
    """Dividing each gradient as it is read saves a pass for the loss scale, and one to clip."""
    overflowed: Tensor | None
    """If that is 1, nothing changes."""


def fused_adamw(updates: list[Update]) -> None:
    for update in updates:
        adamw(
            update.weights,
            update.gradients,
            update.means,
            update.squares,
            [],
            list(update.steps_taken.repeat(len(update.weights)).unbind()),
            fused=True,
            grad_scale=update.divisor,
            found_inf=update.overflowed,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=update.learning_rate,
            weight_decay=update.weight_decay,
            eps=EPSILON,
            maximize=False,
        )
