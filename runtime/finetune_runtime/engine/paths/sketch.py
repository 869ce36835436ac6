"""Compares two paths' gradients, tensor by tensor, without room for a second copy of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from finetune_runtime.engine.grad_sync import Gradients

TOLERANCES = {torch.float32: 0.002, torch.float16: 0.02, torch.bfloat16: 0.1}
"""Of a tensor's norm. One rounding of a confident logit in bf16 moves all gradients by several percent."""
_NOISE_ALLOWED = 4
_PROJECTIONS = 4
_FEW = 64


class WrongResult(Exception):
    pass


class Sketcher:
    def __init__(self, weights: dict[str, Tensor], gradients: Gradients, dtype: torch.dtype) -> None:
        self._names = ["the loss", *(f"the gradient of {name}" for name in weights)]
        self._weights, self._gradients = list(weights.values()), gradients
        self._tolerance = TOLERANCES[dtype]
        columns = max(weight.shape[1:].numel() for weight in self._weights)
        directions = torch.randn(_PROJECTIONS, columns, generator=torch.Generator().manual_seed(0))
        self._directions = (directions / _PROJECTIONS**0.5).to(gradients.loss.device)

    def sketch(self) -> list[Tensor]:
        """Of the loss and the gradients as they are now. A matrix's random projections keep its distances."""

        def projected(rows: Tensor) -> Tensor:
            directions = self._directions[:, : rows.shape[1:].numel()]
            return rows.flatten(1) @ directions.T if rows.ndim > 1 else rows.clone()

        return self._gradients.map_rows(projected, self._weights)

    @staticmethod
    def is_finite(sketch: list[Tensor]) -> bool:
        return bool(_norms(sketch).isfinite().all())

    def compare(
        self, found: list[Tensor], expected: list[Tensor], perturbed: Sequence[list[Tensor]] = ()
    ) -> dict[str, str]:
        """Raises if the loss or many gradients differ. Otherwise says how far off single ones are, by name.

        `perturbed` are the expected result under other roundings, which show how far each tensor may stray.
        """
        sizes = _norms(expected)
        # Some gradients are zero but for rounding, as a key's bias is, and a few numbers may cancel out.
        few = torch.tensor([True, *(weight.numel() < _FEW for weight in self._weights)])
        least = sizes[1:].median() * torch.where(few, 1, 0.1)
        least[0] = 0.1
        sizes = sizes.maximum(least)
        errors = _distances(found, expected).nan_to_num(torch.inf, torch.inf)
        noise = torch.stack([0 * sizes, *(_distances(other, expected) for other in perturbed)]).amax(0)
        allowed = self._tolerance * sizes + _NOISE_ALLOWED * noise
        excess = (errors / allowed).nan_to_num(0, torch.inf)

        def described(at: int) -> str:
            return f"{self._names[at]} was off by {errors[at] / sizes[at]:.1%}"

        strays = (excess > 1).nonzero().flatten().tolist()
        widespread = excess[1:].median() > 0.5 or len(strays) > max(2, len(excess) / 10)
        if widespread or excess[0] > 1 or errors.isinf().any():
            raise WrongResult(described(int(excess.argmax())))
        return {self._names[at]: described(at) for at in strays}


def _norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack([torch.linalg.vector_norm(tensor) for tensor in tensors]).cpu()


def _distances(found: list[Tensor], expected: list[Tensor]) -> Tensor:
    return _norms([one - other for one, other in zip(found, expected, strict=True)])
