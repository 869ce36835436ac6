"""What the tasks that predict tokens share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.tasks.base import Batch, Evaluator, Outputs, Task, logits_of
from finetune_runtime.tasks.common.chunked_head import ChunkedHead
from finetune_runtime.tasks.common.cross_entropy import NO_LABEL, token_loss
from finetune_runtime.tasks.common.tokens import load_for_tokenizer

_LARGEST_EXPONENT = 700


class LanguageModel(Task):
    def load_model(self, loader: ModelLoader) -> Loaded:
        return load_for_tokenizer(self, loader)

    def loss(self, model: Any, batch: Batch) -> Tensor:
        """Logits are a model's largest tensor, so only the positions that have a target get any."""
        selected = False

        def select(_: Any, inputs: tuple[Tensor]) -> Tensor:
            nonlocal selected
            selected = True
            return inputs[0].flatten(0, 1)[None].index_select(1, batch["positions"])

        head = model.get_output_embeddings()
        with head.register_forward_pre_hook(select):
            logits = logits_of(model, batch)
        if not selected:  # the model multiplies by its head's weights itself
            logits = select(None, (logits,))
        loss_of = head.loss if isinstance(head, ChunkedHead) else token_loss
        return loss_of(logits.squeeze(0), batch["labels"])

    def evaluator(self) -> Evaluator:
        return TokenEvaluator(self)


@dataclass
class TokenEvaluator(Evaluator):
    task: Task

    def step(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        return {
            "loss": self.task.loss(model, batch)[None],
            "tokens": (batch["labels"] != NO_LABEL).sum()[None],
        }

    def metrics(self, outputs: Outputs) -> dict[str, float]:
        loss = float(outputs["loss"].sum() / outputs["tokens"].sum())
        return {"loss": loss, "perplexity": math.exp(min(loss, _LARGEST_EXPONENT))}


def targets_at(predicts: NDArray[np.bool_], labels: NDArray[np.int64]) -> Batch:
    """The positions of a padded batch that predict a token, and those tokens."""
    return {"positions": torch.from_numpy(np.flatnonzero(predicts)), "labels": torch.from_numpy(labels)}
