"""A model without its weights, which shows what inputs it takes."""

from typing import Any

import torch
from torch import Tensor, nn

from finetune_runtime.models.loader import Loaded, ModelLoader


class _ReachedWeights(Exception):
    pass


class Outline:
    """Its embeddings are one number wide, and a pass ends at the first layer with other weights."""

    def __init__(self, loader: ModelLoader, auto_class: Any) -> None:
        with torch.device("meta"):
            model = loader.random_weights(auto_class).model.eval()
        self.loaded = Loaded(model, set())
        for layer in model.modules():
            for name, indices in list(layer.named_buffers(recurse=False)):
                if indices.dtype == torch.long:  # such as the positions, which initialize_weights fills in
                    setattr(layer, name, torch.zeros_like(indices, device="cpu"))
        model.initialize_weights()
        for layer in model.modules():
            if isinstance(layer, nn.Embedding):
                layer.weight = nn.Parameter(torch.zeros(layer.num_embeddings, 1), requires_grad=False)
            elif any(
                each.is_meta for each in (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
            ):
                layer.register_forward_pre_hook(_end_pass)

    @torch.no_grad()
    def failure_on(self, **inputs: Tensor) -> Exception | None:
        try:
            self.loaded.model(**inputs)
        except _ReachedWeights:
            return None
        except Exception as error:
            return error
        return None


def _end_pass(*_: object) -> None:
    raise _ReachedWeights
