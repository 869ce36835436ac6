"""What the tasks that give each row one class share."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.run_folder.findings import Confusion, Findings, Mistake
from finetune_runtime.tasks.base import Batch, Evaluator, Outputs, logits_of
from finetune_runtime.tasks.common.class_counts import ClassCounts
from finetune_runtime.tasks.common.predictor import SHOWN, Predictor, worst_rows


class Classifier(Predictor):
    def label_tensor(self, rows: pa.RecordBatch) -> Tensor:
        return torch.tensor(rows["label"].to_numpy())

    def labels_of(self, row: dict[str, Any]) -> list[str]:
        return [self.labels[row["label"]]]

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return cross_entropy(logits_of(model, batch).float(), batch["labels"], reduction="sum")

    def evaluator(self) -> Evaluator:
        return ClassificationEvaluator(self)


@dataclass
class ClassificationEvaluator(Evaluator):
    task: Classifier

    def step(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        logits, true = logits_of(model, batch).float(), batch["labels"]
        return {
            "loss": cross_entropy(logits, true, reduction="none"),
            "predicted": logits.argmax(-1),
            "true": true,
        }

    def metrics(self, outputs: Outputs) -> dict[str, float]:
        counts = ClassCounts.of(outputs["predicted"], outputs["true"])
        return {
            "loss": float(outputs["loss"].mean()),
            "accuracy": float(counts.right.sum() / counts.true.sum()),
            "f1": float(counts.f1.mean()),
            "matthews_correlation": counts.matthews_correlation,
        }

    def findings(self, outputs: Outputs, rows: ArrowDataset) -> Findings:
        names, predicted, true = self.task.labels, outputs["predicted"], outputs["true"]
        wrong = np.flatnonzero(predicted != true)
        wrong = wrong[np.lexsort((outputs["row"][wrong], -outputs["loss"][wrong]))]  # which breaks ties
        pairs = Counter(zip(true[wrong].tolist(), predicted[wrong].tolist(), strict=True))
        return Findings(
            classes=ClassCounts.of(predicted, true).scores(names),
            confusions=[
                Confusion(label=names[label], predicted=names[taken_for], rows=count)
                for (label, taken_for), count in pairs.most_common(SHOWN)
            ],
            mistakes=[
                Mistake(
                    label=names[true[at]],
                    predicted=names[predicted[at]],
                    loss=outputs["loss"][at],
                    **self.task.preview(row),
                )
                for at, row in worst_rows(outputs, predicted != true, rows)
            ],
        )
