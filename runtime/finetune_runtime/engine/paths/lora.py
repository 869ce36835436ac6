"""A LoRA layer in three products. PEFT's casts its input to fp32, and scales and adds in two more passes."""

from typing import Any

from torch import Tensor, nn


def is_adapted_linear(layer: Any) -> bool:
    return hasattr(layer, "lora_A") and isinstance(layer.lora_A["default"], nn.Linear)


class FusedLoraLinear(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.base, self.dropout = layer.base_layer, layer.lora_dropout["default"]
        self.down, self.up = layer.lora_A["default"], layer.lora_B["default"]
        self.scale: float = layer.scaling["default"]

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).to(self.up.weight.dtype)
        outputs: Tensor = self.base(rows)
        # Other layers return views, which cannot be added to in place.
        add = outputs.addmm_ if type(self.base) is nn.Linear else outputs.addmm
        outputs = add(self.down(self.dropout(rows)), self.up.weight.T, alpha=self.scale)
        return outputs.view(*inputs.shape[:-1], -1)
