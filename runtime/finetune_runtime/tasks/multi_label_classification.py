"""Any number of classes for each text. A class counts as predicted if its probability is over a half."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from finetune_api.base import Json
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.run_folder.findings import Findings, Mistake
from finetune_runtime.tasks.base import Batch, Evaluator, Given, Outputs, logits_of
from finetune_runtime.tasks.common.class_counts import ClassCounts
from finetune_runtime.tasks.common.head import last_layer
from finetune_runtime.tasks.common.predictor import worst_rows
from finetune_runtime.tasks.common.text_predictor import TextPredictor, scores_of

_SHOWN_LABELS = 8


class MultiLabelClassification(TextPredictor):
    problem_type = "multi_label_classification"

    def load_model(self, loader: ModelLoader) -> Loaded:
        """A new head's bias starts at each class's share of the rows (Lin et al., "Focal Loss", 2017).

        Most marks are 0. From even odds, the encoder may learn to say so by ignoring the text, for good.
        """
        loaded = super().load_model(loader)
        name, head = last_layer(loaded.model, len(self.labels))
        if f"{name}.bias" in loaded.missing_keys:
            shares = torch.tensor([self.statistics[label] for label in self.labels])
            head.bias.data.copy_(shares.logit())
        return loaded

    def label_tensor(self, rows: pa.RecordBatch) -> Tensor:
        marks, labels = np.zeros((len(rows), len(self.labels)), dtype=np.float32), rows["labels"]
        marks[pc.list_parent_indices(labels).to_numpy(), labels.flatten().to_numpy()] = 1
        return torch.from_numpy(marks)

    def labels_of(self, row: dict[str, Any]) -> list[str]:
        return [self.labels[number] for number in row["labels"]]

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return _losses(logits_of(model, batch), batch["labels"]).sum()

    def evaluator(self) -> Evaluator:
        return MultiLabelEvaluator(self)

    @classmethod
    def predict(cls, pipeline: Any, given: Given, usage: Json) -> Json:
        """All that are predicted, and at least the likeliest three."""
        scores = enumerate(scores_of(pipeline, given))
        return {
            "labels": {each["label"]: each["score"] for at, each in scores if at < 3 or each["score"] > 0.5}
        }


@dataclass
class MultiLabelEvaluator(Evaluator):
    task: MultiLabelClassification

    def step(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        """Counts by class for the batch, since a split's marks for every class could fill the memory."""
        logits = logits_of(model, batch)
        predicted, true = logits > 0, batch["labels"].bool()
        highest, classes = logits.topk(min(_SHOWN_LABELS, logits.shape[1]))
        return {
            "loss": _losses(logits, batch["labels"]),
            "counts": torch.stack([true, predicted, true & predicted]).sum(1, dtype=torch.int32)[None],
            "wrong": (predicted != true).any(1),
            "predicted": torch.where(highest > 0, classes, -1),
        }

    def metrics(self, outputs: Outputs) -> dict[str, float]:
        counts = _counts(outputs)
        marks = counts.true.sum() + counts.predicted.sum()
        return {
            "loss": float(outputs["loss"].mean()),
            "f1": float(counts.f1.mean()) if marks else 0.0,
            "f1_micro": float(2 * counts.right.sum() / marks) if marks else 0.0,
        }

    def findings(self, outputs: Outputs, rows: ArrowDataset) -> Findings:
        def named(classes: Any) -> str:
            return ", ".join(self.task.labels[number] for number in classes if number >= 0) or "(none)"

        return Findings(
            classes=_counts(outputs).scores(self.task.labels),
            mistakes=[
                Mistake(
                    label=named(row["labels"]),
                    predicted=named(outputs["predicted"][at]),
                    loss=outputs["loss"][at],
                    **self.task.preview(row),
                )
                for at, row in worst_rows(outputs, outputs["wrong"], rows)
            ],
        )


def _losses(logits: Tensor, marks: Tensor) -> Tensor:
    """Each row's mean over the classes, as in transformers."""
    return binary_cross_entropy_with_logits(logits.float(), marks, reduction="none").mean(1)


def _counts(outputs: Outputs) -> ClassCounts:
    counts = outputs["counts"].sum(0, dtype=np.float64)
    classes = np.flatnonzero(counts.any(0))
    return ClassCounts(classes, *counts[:, classes])
