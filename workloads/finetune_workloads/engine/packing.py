"""Runs a transformer's layers on a batch's tokens without its padding.

The layers get all rows as one. Only attention mixes tokens, so it alone sees the padded rows again, with the
model's own mask. Embeddings and heads are left as they are, and so are positions, windows and pooling.
"""

from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from finetune_workloads.engine.cpu_dropout import attention_with_dropout
from finetune_workloads.tasks.task import Batch

PACKABLE = frozenset(
    {"bert", "camembert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta"}
    | {"gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "phi3", "qwen2", "qwen3"}
)
"""Each is tested against its plain form. Another might mix tokens elsewhere, as a convolution does."""

_NAME = "finetune_packed"


class _Layout(NamedTuple):
    kept: Tensor
    """The places of the padded batch that the layers compute."""
    rows: int
    width: int

    def pack(self, padded: Tensor) -> Tensor:
        return padded.expand(self.rows, *padded.shape[1:]).flatten(0, 1).index_select(0, self.kept)[None]

    def unpack(self, packed: Tensor) -> Tensor:
        places = packed.new_zeros(self.rows * self.width, *packed.shape[2:])
        return places.index_copy_(0, self.kept, packed[0]).view(self.rows, self.width, *packed.shape[2:])


def enable_packing(model: Any) -> bool:
    """From now on the model packs the batches that come from `with_packing`. False if it cannot."""
    config = model.config
    is_known = config.model_type in PACKABLE and type(model).__module__.startswith("transformers.models.")
    if not is_known or config._attn_implementation != "sdpa":
        return False
    transformers.AttentionInterface.register(_NAME, _attend)
    transformers.AttentionMaskInterface.register(_NAME, sdpa_mask)
    config._attn_implementation = _NAME
    layers = next(module for module in model.base_model.modules() if isinstance(module, nn.ModuleList))
    model.register_forward_pre_hook(_before_model, with_kwargs=True)
    for layer in layers:
        layer.register_forward_pre_hook(_before_layer, with_kwargs=True)
    layers[0].register_forward_pre_hook(_before_first_layer, with_kwargs=True)
    layers[-1].register_forward_hook(_after_last_layer, with_kwargs=True)
    return True


def with_packing(batch: Batch, tokens: int) -> Batch:
    """`tokens` may be more than the batch has, to give many batches one shape. Padding makes up the rest."""
    present = batch["attention_mask"].flatten()
    return batch | {"kept": torch.argsort(present, descending=True, stable=True)[:tokens]}


def _before_model(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
    if "kept" in kwargs:
        kwargs["layout"] = _Layout(kwargs.pop("kept"), *kwargs["input_ids"].shape)


def _before_first_layer(_: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    layout = kwargs.get("layout")
    return layout and ((layout.pack(args[0]), *args[1:]), kwargs)


def _before_layer(_: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    layout, rotations = kwargs.get("layout"), kwargs.get("position_embeddings")
    return (
        layout and rotations and (args, kwargs | {"position_embeddings": tuple(map(layout.pack, rotations))})
    )


def _after_last_layer(_: Any, args: Any, kwargs: dict[str, Any], output: Tensor) -> Any:
    layout = kwargs.get("layout")
    return layout and layout.unpack(output)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    layout: _Layout | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if layout:
        query, key, value = (
            layout.unpack(part.transpose(1, 2)).transpose(1, 2) for part in (query, key, value)
        )
    if options.get("dropout") and query.is_cpu and query.shape == key.shape:
        if mask is None and module.is_causal:
            mask = torch.ones(query.shape[2], query.shape[2], dtype=torch.bool).tril()
        output = attention_with_dropout(
            query, key, value, mask, options["dropout"], options["scaling"]
        ).transpose(1, 2)
    else:
        output, _ = sdpa_attention_forward(module, query, key, value, mask, **options)
    return layout.pack(output) if layout else output.contiguous(), None
