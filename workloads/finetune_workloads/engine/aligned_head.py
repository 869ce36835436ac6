"""Pads a vocabulary for the head's product. A GPU's fast kernels refuse a size such as GPT-2's 50,257."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import linear, pad

_MULTIPLE = 64


class _AlignedLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        extra = -self.out_features % _MULTIPLE
        bias = None if self.bias is None else pad(self.bias, (0, extra))
        return linear(inputs, pad(self.weight, (0, 0, 0, extra)), bias)[..., : self.out_features]


def align_head(model: Any) -> None:
    """The weights keep their shape, and so do checkpoints."""
    head = model.get_output_embeddings()
    if type(head) is nn.Linear and head.out_features % 8:
        head.__class__ = _AlignedLinear
