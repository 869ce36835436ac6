"""Attention within each row of a packed batch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from finetune_runtime.engine.paths.cpu_dropout import dropped
from finetune_runtime.engine.paths.layout import Layout

_SHORT_ROW = 512
_LARGEST_HEAD = 192  # above it, FlashAttention has no backward pass with dropout on GPUs such as the L4


def has_varlen_kernel(config: Any, device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cuda" or dtype == torch.float32 or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    fits = size <= _LARGEST_HEAD or (size <= 256 and not getattr(config, "attention_dropout", True))
    return size % 8 == 0 and fits


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: None,
    *,
    layout: Layout,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **__: Any,
) -> tuple[Tensor, None]:
    """As transformers calls it: heads come before tokens in the inputs, and after them in the output."""
    if torch.is_autocast_enabled(query.device.type):  # rotary embeddings may have left some in fp32
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    parts = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    kernel = _padded if layout.offsets is None else _varlen
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return kernel(parts, layout, module.is_causal, sliding_window, dropout, scale), None


def _varlen(
    parts: tuple[Tensor, ...], layout: Layout, causal: bool, window: int | None, dropout: float, scale: float
) -> Tensor:
    """The kernel behind torch's `varlen_attn`, which does not offer its dropout and may choose cuDNN."""
    reach = window - 1 if window else None
    output: Tensor = torch.ops.aten._flash_attention_forward(
        *(part.squeeze(0) for part in parts),
        layout.offsets,
        layout.offsets,
        layout.longest,
        layout.longest,
        dropout,
        causal,
        False,
        scale=scale,
        window_size_left=reach,
        window_size_right=0 if window and causal else reach,
    )[0]
    return output[None]


def _padded(
    parts: tuple[Tensor, ...], layout: Layout, causal: bool, window: int | None, dropout: float, scale: float
) -> Tensor:
    query, key, value = (layout.unpack(part).transpose(1, 2) for part in parts)
    if (sharing := query.shape[1] // key.shape[1]) > 1:  # or a T4 may get the kernel that keeps all scores
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    # On a CPU torch does dropout in fp32, and its backward pass is slow on short rows.
    by_hand = query.is_cpu and (dropout > 0 or (query.requires_grad and query.shape[2] <= _SHORT_ROW))
    visible = layout.mask[:, None, None] if layout.has_padding and not causal else None
    if window or (causal and by_hand):
        visible, causal = _within_reach(visible, query, causal, window), False
    if by_hand:
        scores = (query * scale) @ key.mT
        if visible is not None:
            scores += scores.new_zeros(visible.shape).masked_fill_(
                ~visible, torch.finfo(scores.dtype).min / 2
            )
        probabilities = scores.softmax(-1)
        output = dropped(probabilities, dropout) @ value / (1 - dropout) if dropout else probabilities @ value
    else:
        output = scaled_dot_product_attention(query, key, value, visible, dropout, causal, scale=scale)
    return layout.pack(output.transpose(1, 2)).contiguous()


def _within_reach(visible: Tensor | None, query: Tensor, causal: bool, window: int | None) -> Tensor:
    places = torch.arange(query.shape[2], device=query.device)
    behind = places[:, None] - places
    near = behind.abs() < (window or len(places))
    if causal:
        near &= behind >= 0
    return near if visible is None else (near & visible) | (behind == 0)  # padding must see something too
