"""A number for each text, or for each pair of texts.

The model learns the labels standardized, so that prices train as well as ratings do. The export's last layer
turns its output back into the labels' own units.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from finetune_api.base import Json
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.run_folder.findings import Findings, Mistake
from finetune_runtime.tasks.base import Batch, Evaluator, Given, Outputs, logits_of
from finetune_runtime.tasks.common.head import last_layer
from finetune_runtime.tasks.common.predictor import worst_rows
from finetune_runtime.tasks.common.text_predictor import TextPredictor, scores_of

Numbers = NDArray[np.float64]


class TextRegression(TextPredictor):
    exports_as_validated = False

    shift = 0.0
    scale = 1.0

    @property
    def head_settings(self) -> dict[str, Any]:
        return {"id2label": {0: "value"}, "label2id": {"value": 0}, "problem_type": "regression"}

    def load_model(self, loader: ModelLoader) -> Loaded:
        loaded = super().load_model(loader)
        name, head = last_layer(loaded.model, 1)
        mean, deviation = self.statistics["mean"], self.statistics["deviation"]
        has_bias = head.bias is not None
        self.shift, self.scale = (mean, deviation) if has_bias else (0.0, float(np.hypot(mean, deviation)))
        if f"{name}.weight" not in loaded.missing_keys:  # a pretrained one answers in the labels' units
            _rescale(head, 1 / self.scale, -self.shift / self.scale)
        return loaded

    def label_tensor(self, rows: pa.RecordBatch) -> Tensor:
        return torch.tensor((rows["label"].to_numpy() - self.shift) / self.scale)

    def labels_of(self, row: dict[str, Any]) -> list[str]:
        return [f"{row['label']:.15g}"]

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return (logits_of(model, batch)[:, 0].float() - batch["labels"].float()).square().sum()

    def evaluator(self) -> Evaluator:
        return RegressionEvaluator(self)

    def finish_model(self, model: Any) -> None:
        _rescale(last_layer(model, 1)[1], self.scale, self.shift)

    @classmethod
    def predict(cls, pipeline: Any, given: Given, usage: Json) -> Json:
        return {"value": scores_of(pipeline, given)[0]["score"]}


@dataclass
class RegressionEvaluator(Evaluator):
    task: TextRegression

    def step(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        predicted, true = logits_of(model, batch)[:, 0].double(), batch["labels"]
        return {"loss": (predicted - true).square(), "predicted": predicted, "true": true}

    def metrics(self, outputs: Outputs) -> dict[str, float]:
        predicted, true, loss = outputs["predicted"], outputs["true"], float(outputs["loss"].mean())
        return {
            "loss": loss,
            "rmse": self.task.scale * loss**0.5,
            "mae": self.task.scale * float(np.abs(predicted - true).mean()),
            "pearson": _correlation(predicted, true),
            "spearman": _correlation(_ranks(predicted), _ranks(true)),
        }

    def findings(self, outputs: Outputs, rows: ArrowDataset) -> Findings:
        task = self.task
        return Findings(
            mistakes=[
                Mistake(
                    label=f"{row['label']:.6g}",
                    predicted=f"{outputs['predicted'][at] * task.scale + task.shift:.6g}",
                    loss=outputs["loss"][at],
                    **task.preview(row),
                )
                for at, row in worst_rows(outputs, outputs["loss"] > 0, rows)
            ]
        )


def _rescale(head: Any, scale: float, shift: float) -> None:
    head.weight.data = (head.weight.double() * scale).to(head.weight.dtype)
    if head.bias is not None:
        head.bias.data = (head.bias.double() * scale + shift).to(head.bias.dtype)


def _correlation(one: Numbers, other: Numbers) -> float:
    """0 if either is constant."""
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) > 0 and np.ptp(other) > 0 else 0.0


def _ranks(values: Numbers) -> Numbers:
    """Equal values share the mean of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Numbers = (counts.cumsum() - (counts - 1) / 2)[inverse]
    return ranks
