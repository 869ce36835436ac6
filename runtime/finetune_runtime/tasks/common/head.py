"""The last layer of a classifier. A pretrained one is kept only for the labels that it knows."""

import re
from typing import Any

import torch
from torch import nn

from finetune_runtime.models.loader import Loaded

_NEW_DEVIATION = 0.02


def last_layer(model: Any, outputs: int) -> tuple[str, Any]:
    """Its name too. Under LoRA, the trained copy comes after the frozen one."""
    linear = [(name, layer) for name, layer in model.named_modules() if type(layer) is nn.Linear]
    return [(name, layer) for name, layer in linear if layer.out_features == outputs][-1]


def has_head(config: Any) -> bool:
    return any("Classification" in name for name in config.architectures or ())


def known_rows(config: Any, labels: list[str]) -> dict[int, int]:
    """The pretrained head's row for each label's number, if one set of labels holds all of the other."""
    names = {int(row): re.sub(r"^LABEL_(?=\d+$)", "", str(name)) for row, name in config.id2label.items()}
    own = {_folded(name): row for row, name in names.items()} | {name: row for row, name in names.items()}
    found = {number: own.get(label, own.get(_folded(label))) for number, label in enumerate(labels)}
    rows = {number: row for number, row in found.items() if row is not None}
    return rows if len(rows) >= min(len(labels), len(names)) else {}


@torch.no_grad()
def start_head(loaded: Loaded, outputs: int, pretrained: Any, rows: dict[int, int]) -> None:
    """Starts the last layer anew, but for the given rows of the pretrained one."""
    name, head = last_layer(loaded.model, outputs)
    for part, parameter in head.named_parameters():
        values = torch.randn_like(parameter) * _NEW_DEVIATION * (part == "weight")
        if rows:
            values[list(rows)] = getattr(pretrained, part)[list(rows.values())]
            loaded.missing_keys.discard(f"{name}.{part}")
        else:
            loaded.missing_keys.add(f"{name}.{part}")
        parameter.data = values


def _folded(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
