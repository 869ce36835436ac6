"""What the tasks that give each row one class share."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from finetune_runtime.tasks.base import Batch, Scores, Task, logits_of
from finetune_runtime.tasks.common.class_counts import ClassCounts


class Classifier(Task):
    @property
    def head_settings(self) -> dict[str, Any]:
        return {
            "id2label": dict(enumerate(self.labels)),
            "label2id": {name: number for number, name in enumerate(self.labels)},
            "problem_type": "single_label_classification",
        }

    @abstractmethod
    def shown(self, row: dict[str, Any]) -> dict[str, str]:
        """An encoded row as a report shows it: its `text` or its `image`."""

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return cross_entropy(logits_of(model, batch).float(), batch["labels"], reduction="sum")

    def score(self, model: Any, batch: Batch) -> Tensor:
        logits, labels = logits_of(model, batch).float(), batch["labels"]
        return torch.stack(
            [cross_entropy(logits, labels, reduction="none"), logits.argmax(-1), labels], dim=1
        )

    def metrics(self, scores: Scores) -> dict[str, float]:
        counts = ClassCounts.of(scores)
        return {
            "loss": float(scores[:, 0].mean()),
            "accuracy": float(counts.right.sum() / len(scores)),
            "f1": float(counts.f1.mean()),
            "matthews_correlation": counts.matthews_correlation,
        }
