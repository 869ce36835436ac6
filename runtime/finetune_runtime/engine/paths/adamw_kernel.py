"""AdamW that also writes the weights' 16-bit copy. torch's kernel writes the gradient back instead, and the
copy then takes a pass of its own."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from finetune_runtime.engine.adamw import BETAS, EPSILON, Update, fused_adamw
from finetune_runtime.engine.paths.sketch import WrongResult

_BLOCK = 1024


def adamw_and_round(update: Update, copies: list[Tensor | None]) -> None:
    for tensors in zip(update.weights, update.gradients, update.means, update.squares, copies, strict=True):
        size = tensors[0].numel()
        _kernel[(triton.cdiv(size, _BLOCK),)](
            *tensors,
            update.steps_taken,
            update.divisor,
            update.overflowed,
            size,
            update.learning_rate,
            1 - update.learning_rate * update.weight_decay,
            *(1 - beta for beta in BETAS),
            *(math.log(beta) for beta in BETAS),
            EPSILON,
            _BLOCK,
        )


def check_kernel(device: torch.device, dtype: torch.dtype) -> None:
    """Compiles it for a job in that dtype, and compares it with torch's."""
    drawn = torch.randn(4, 3 * _BLOCK + 64, generator=torch.Generator().manual_seed(0))
    drawn[3].square_()
    found, expected = drawn.to(device, copy=True), drawn.to(device, copy=True)
    steps_taken, divisor, zero = (torch.full((), value, device=device) for value in (2.0, 3.0, 0.0))
    settings = 0.5, 0.1, steps_taken, divisor, zero if dtype == torch.float16 else None
    copy = None if dtype == torch.float32 else torch.zeros_like(found[0], dtype=dtype)
    adamw_and_round(Update([found[0]], [found[1]], [found[2]], [found[3]], *settings), [copy])
    fused_adamw([Update([expected[0]], [expected[1]], [expected[2]], [expected[3]], *settings)])
    kept = [0, 2, 3]
    is_close = torch.allclose(found[kept], expected[kept], rtol=1e-3, atol=1e-4)
    if not is_close or (copy is not None and not copy.equal(found[0].to(dtype))):
        raise WrongResult("its AdamW differs from torch's")


@triton.jit  # type: ignore[untyped-decorator]
def _kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    weights,
    gradients,
    means,
    squares,
    copy,
    steps_taken,
    divisor,
    overflowed,
    size,
    learning_rate,
    shrinkage,
    mean_rate,
    square_rate,
    log_beta1,
    log_beta2,
    epsilon,
    block: tl.constexpr,
):
    at = tl.program_id(0) * block + tl.arange(0, block)
    if overflowed is not None:
        size = tl.where(tl.load(overflowed) == 0, size, 0)
    wanted = at < size
    gradient = tl.load(gradients + at, wanted) / tl.load(divisor)
    mean, square = tl.load(means + at, wanted), tl.load(squares + at, wanted)
    mean += mean_rate * (gradient - mean)
    square += square_rate * (gradient * gradient - square)
    step = tl.load(steps_taken) + 1
    denominator = tl.sqrt(square / (1 - tl.exp(step * log_beta2))) + epsilon
    weight = tl.load(weights + at, wanted) * shrinkage
    weight -= learning_rate / (1 - tl.exp(step * log_beta1)) * mean / denominator
    tl.store(means + at, mean, wanted)
    tl.store(squares + at, square, wanted)
    tl.store(weights + at, weight, wanted)
    if copy is not None:
        tl.store(copy + at, weight, wanted)
