"""Whether the trained model keeps its score in 16 bits, which can round a small change away.

It is tried on the training devices, by all ranks, where the model may be sharded or in 4 bits.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from finetune_runtime.engine.devices import DTYPES
from finetune_runtime.engine.fsdp import local_rows
from finetune_runtime.engine.step import StepExecutor
from finetune_runtime.models.lora import adapted_layers, merge_into

log = logging.getLogger(__name__)

Metrics = dict[str, float]

_LOSS_SHARE, _LOSS_FLOOR = 0.01, 0.001
_METRIC_SHARE = 0.005


def settle_dtype(
    executor: StepExecutor, metrics: Metrics, restore: Callable[[], None], validate: Callable[[], Metrics]
) -> tuple[torch.dtype, Metrics]:
    """The export's dtype and its score. The executor's model is left computing what the export will.

    `restore` loads the best checkpoint, which scored `metrics`.
    """
    spec = executor.task.spec
    wanted = spec.export.dtype if spec.export and spec.export.dtype != "auto" else None
    is_whole = not spec.model.lora or spec.model.lora.merge
    source = executor.model.config.dtype if executor.task.exports_as_validated else torch.float32
    dtype = DTYPES[wanted] if wanted else source
    if not is_whole or dtype not in (torch.bfloat16, torch.float16):
        return torch.float32, metrics
    restore()
    layers = adapted_layers(executor.model).values()
    adapters = {weight for layer in layers for weight in layer.parameters()}
    for layer in layers:
        layer.forward = partial(_as_merged, layer, dtype)
    for weight in executor.weights.values():
        if weight not in adapters:
            for rows in torch.atleast_1d(local_rows(weight.detach())[0]).split(1024):
                rows.copy_(rows.to(dtype))
    executor.path.refresh()
    rounded = validate()
    if wanted or _holds(rounded, metrics, executor):
        return dtype, rounded
    log.info(
        "Exporting in fp32. In 16 bits the loss would be %.4f, not %.4f.", rounded["loss"], metrics["loss"]
    )
    for layer in layers:
        del layer.forward
    restore()
    return torch.float32, metrics


def _holds(rounded: Metrics, exact: Metrics, executor: StepExecutor) -> bool:
    spec = executor.task.spec
    keeps_loss = rounded["loss"] <= exact["loss"] * (1 + _LOSS_SHARE) + _LOSS_FLOOR
    if spec.best_by in ("loss", "perplexity"):
        return keeps_loss
    found, expected = spec.merit(rounded)[0], spec.merit(exact)[0]
    return keeps_loss and found >= expected - _METRIC_SHARE * abs(expected)


def _as_merged(layer: Any, dtype: torch.dtype, inputs: Tensor) -> Any:
    """Merged anew in each pass, since there may be no room for a merged model."""
    base = layer.base_layer
    if hasattr(base, "quant_state"):
        from finetune_runtime.models.quantization import dequantized

        weight = dequantized(base)
        merged = merge_into(torch.empty_like(weight, dtype=dtype), weight, layer).to(inputs.dtype)
        return linear(inputs, merged, None if base.bias is None else base.bias.to(inputs.dtype))
    merged = merge_into(torch.empty_like(base.weight, dtype=dtype), base.weight, layer)
    return torch.func.functional_call(base, {"weight": merged.to(base.weight.dtype)}, inputs)
