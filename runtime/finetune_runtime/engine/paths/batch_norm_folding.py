"""Batch normalisation keeps its pretrained statistics, so it can scale a convolution's few weights instead of
its many outputs."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import conv2d


def has_batch_norm(layer: Any) -> bool:
    convolution, norm = getattr(layer, "convolution", None), getattr(layer, "normalization", None)
    return type(convolution) is nn.Conv2d and convolution.bias is None and type(norm) is nn.BatchNorm2d


class FoldedConvolution(nn.Module):
    def __init__(self, convolution: Any, norm: Any) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, norm

    @property
    def weight(self) -> Tensor:
        """The model casts its images to this one's dtype."""
        return self.convolution.weight  # type: ignore[no-any-return]

    def forward(self, images: Tensor) -> Tensor:
        own, norm = self.convolution, self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = own.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        return conv2d(images, weight, bias, own.stride, own.padding, own.dilation, own.groups)
