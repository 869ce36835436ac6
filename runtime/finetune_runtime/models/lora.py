"""LoRA adapters through PEFT."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers.pytorch_utils import Conv1D

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import Lora
from finetune_runtime.models.loader import Loaded

_ALIKE = 0.998  # a cosine. SmolLM2's chat tokens have 0.9998 before instruction tuning, and 0.993 after it.
_ZERO = 0.001  # of an ordinary embedding's length
_ROWS_AT_A_TIME = 4096
_MERGED_AT_A_TIME = 2**19  # numbers, which stay in the cache


def add_adapters(loaded: Loaded, lora: Lora, peft_type: str | None, trains_head: bool) -> Any:
    """Changes the model in place, and returns PEFT's wrapper of it.

    Whatever the pretrained files lack is trained whole and saved with the adapter. Left out, it would be
    other random numbers at each load.
    """
    import peft  # a second that jobs without it can spare

    model = loaded.model
    body = set(model.base_model.parameters())
    whole = {
        name.rpartition(".")[0]
        for name, parameter in model.named_parameters()
        if name in loaded.missing_keys or (trains_head and parameter not in body)
    }
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        lora_dropout=lora.dropout,
        target_modules=targets_of(loaded, lora),
        modules_to_save=sorted(name for name in whole if name.rpartition(".")[0] not in whole) or None,
        trainable_token_indices=(loaded.untrained_tokens and _token_rows(loaded, whole)) or None,
        task_type=peft_type,
    )
    return peft.get_peft_model(model, config)


@torch.no_grad()
def untrained_tokens(model: Any, tokens: list[int]) -> list[int]:
    """Those that the head cannot tell from another token, or whose embedding is all but zero.

    A base model has tokens for a chat template that it never saw. Frozen, they could never be written.
    """
    if not tokens or (head := model.get_output_embeddings()) is None:
        return []
    own = normalize(head.weight[tokens].float())
    alike = sum(
        (normalize(rows.float()) @ own.T > _ALIKE).sum(0) for rows in head.weight.split(_ROWS_AT_A_TIME)
    )
    embeddings = model.get_input_embeddings().weight
    is_zero = (
        embeddings[tokens].float().norm(dim=1)
        < _ZERO * embeddings[:_ROWS_AT_A_TIME].float().norm(dim=1).median()
    )
    return [token for token, is_untrained in zip(tokens, (alike != 1) | is_zero, strict=True) if is_untrained]


def _token_rows(loaded: Loaded, whole: set[str]) -> dict[str, list[int]]:
    """For each layer that has a row for every token, the rows to train."""
    model = loaded.model
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    layers = [embeddings] if head is None or head.weight is embeddings.weight else [embeddings, head]
    return {
        name: loaded.untrained_tokens
        for name, layer in model.named_modules()
        if layer in layers and name not in whole
    }


def adapted_layers(model: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in model.named_modules() if hasattr(layer, "lora_A")}


@torch.no_grad()
def merge_into(merged: Tensor, weight: Tensor, layer: Any) -> Tensor:
    """Writes a layer's weight plus its adapter. The sum is in fp32, since 16 bits would round twice."""
    down, up = layer.lora_A["default"].weight.float(), layer.lora_B["default"].weight.float()
    is_transposed = isinstance(layer.base_layer, Conv1D)
    left, right = (down.T, up.T) if is_transposed else (up.flatten(1), down.flatten(1))
    rows = max(1, _MERGED_AT_A_TIME // weight[0].numel()) if weight.is_cpu else len(weight)
    with torch.autocast(weight.device.type, enabled=False):
        for target, source, part in zip(*(each.split(rows) for each in (merged, weight, left)), strict=True):
            total = (
                source.flatten(1)
                .to(torch.float32, copy=True)
                .addmm_(part, right, alpha=layer.scaling["default"])
            )
            target.copy_(total.view(target.shape))
    return merged


def without_adapters(adapted: Any) -> Any:
    """The plain model. PEFT merges all else that was trained, and `merge_into` is left to do."""
    for name, layer in adapted_layers(adapted.get_base_model()).items():
        adapted.get_base_model().set_submodule(name, layer.base_layer)
    model = adapted.merge_and_unload()
    head = model.get_output_embeddings()
    # PEFT unties a head that was trained whole, but not its bias, which the file would then lack.
    if getattr(head, "bias", None) is not None and not getattr(model.config, "tie_word_embeddings", True):
        head.bias = nn.Parameter(head.bias.detach().clone())
    return model


def pretrained_layers(loaded: Loaded, *kinds: type[nn.Module]) -> dict[str, nn.Module]:
    """Those below the head."""
    body = set(loaded.model.base_model.modules())
    return {
        name: layer
        for name, layer in loaded.model.named_modules()
        if isinstance(layer, kinds) and layer in body and f"{name}.weight" not in loaded.missing_keys
    }


def targets_of(loaded: Loaded, lora: Lora) -> list[str]:
    linear = list(pretrained_layers(loaded, nn.Linear, Conv1D))
    convolutions = [name for name, layer in pretrained_layers(loaded, nn.Conv2d).items() if layer.groups == 1]
    layers = linear + convolutions
    if not lora.target_modules:
        return linear or convolutions
    for wanted in lora.target_modules:  # PEFT passes over a misspelt one, as long as another matches
        if not any(f".{name}".endswith(f".{wanted}") for name in layers):
            known = ", ".join(sorted({name.rpartition(".")[2] for name in layers}))
            problem = f"no layer that can be adapted is named {wanted!r}. There are: {known}."
            raise JobError(Reason.INVALID_SPEC, f"spec.model.lora.targetModules: {problem}")
    endings = tuple(f".{wanted}" for wanted in lora.target_modules)
    return [name for name in layers if f".{name}".endswith(endings)]
