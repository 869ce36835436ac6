"""What the tasks share that put a new head on a pretrained model: classifiers, and regression."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor, nn

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.tasks.base import Outputs, Task

SHOWN = 15


class Predictor(Task):
    """A new head on the pretrained model, with an output for each label."""

    trains_whole_head = True
    problem_type = "single_label_classification"

    @property
    def head_settings(self) -> dict[str, Any]:
        return {
            "id2label": dict(enumerate(self.labels)),
            "label2id": {name: number for number, name in enumerate(self.labels)},
            "problem_type": self.problem_type,
        }

    @abstractmethod
    def label_tensor(self, rows: pa.RecordBatch) -> Tensor:
        """For `batch["labels"]`."""

    @abstractmethod
    def preview(self, row: dict[str, Any]) -> dict[str, str]:
        """A preprocessed row as a report shows it: its `text` or its `image`."""


def last_layer(model: Any, outputs: int) -> tuple[str, Any]:
    """Its name too. Under LoRA, the trained copy comes after the frozen one."""
    linear = [(name, layer) for name, layer in model.named_modules() if type(layer) is nn.Linear]
    return [(name, layer) for name, layer in linear if layer.out_features == outputs][-1]


def worst_rows(outputs: Outputs, wrong: Any, rows: ArrowDataset) -> list[tuple[Any, dict[str, Any]]]:
    """Of those that are wrong, the ones with the highest loss: where each is in the outputs, and the row."""
    found = np.flatnonzero(wrong)
    found = found[np.lexsort((outputs["row"][found], -outputs["loss"][found]))][:SHOWN]
    return [(at, rows.take(outputs["row"][at : at + 1]).to_pylist()[0]) for at in found]
