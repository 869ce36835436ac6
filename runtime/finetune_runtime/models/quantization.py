"""QLoRA's frozen layers, in NF4 through bitsandbytes."""

from typing import Any

import torch
from bitsandbytes.functional import dequantize_4bit
from bitsandbytes.nn.modules import Linear4bit, Params4bit
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from finetune_runtime.models.loader import Loaded
from finetune_runtime.models.lora import pretrained_layers
from finetune_runtime.utils import heartbeat


def quantize(loaded: Loaded, device: torch.device, dtype: torch.dtype) -> None:
    """Unlike transformers' own option, this leaves every new layer as it is, to be trained."""
    for name, layer in pretrained_layers(loaded, nn.Linear, Conv1D).items():
        heartbeat.beat("loading the model")
        loaded.model.set_submodule(name, _in_four_bits(layer, device, dtype))
    loaded.model.is_loaded_in_4bit = True  # PEFT chooses its layers by this


def rounded_to_four_bits(layer: Any, device: torch.device, dtype: torch.dtype) -> Tensor:
    """A plain layer's weight, with the values that an adapter was trained beside."""
    values = dequantized(_in_four_bits(layer, device, dtype)).cpu()
    return values.T if isinstance(layer, Conv1D) else values


def dequantized(layer: Any) -> Tensor:
    return dequantize_4bit(layer.weight.data, layer.weight.quant_state)


def _in_four_bits(layer: Any, device: torch.device, dtype: torch.dtype) -> Any:
    weight = _outputs_by_inputs(layer).to(dtype).contiguous()
    small = Linear4bit(weight.shape[1], weight.shape[0], False, dtype, quant_type="nf4", device="meta")
    small.weight = Params4bit(weight, requires_grad=False, quant_type="nf4", module=small)
    small.bias = layer.bias
    # Or the first validation repacks the weights for inference, and training goes on without gradients.
    small.support_avx512bf16_for_cpu = False
    return small.to(device)


def _outputs_by_inputs(layer: Any) -> Tensor:
    weight: Tensor = layer.weight.data
    return weight.T if isinstance(layer, Conv1D) else weight
