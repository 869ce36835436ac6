"""What the tasks share that put a new head on a pretrained model: classifiers, and regression."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.run_folder.dataset import Example
from finetune_runtime.tasks.base import Outputs, Task
from finetune_runtime.tasks.common.head import has_head, known_rows, last_layer, start_head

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

    def fit_config(self, config: Any) -> None:
        if self.labels and has_head(config):
            known, count = len(known_rows(config, self.labels)), len(self.labels)
            self.notes.append(
                f"The model's own head is kept for {known:,} of the {count:,} classes, matched by name."
                if known
                else "The model's own head is for other classes, so it is replaced by a new one."
            )

    def load_model(self, loader: ModelLoader) -> Loaded:
        """Each class keeps its own row of a pretrained head, whatever number it had there."""
        loaded, config = self.load_with_head(loader, **self.head_settings), loader.config()
        if not self.labels:
            return loaded
        name, head = last_layer(loaded.model, len(self.labels))
        rows, is_new = known_rows(config, self.labels), f"{name}.weight" in loaded.missing_keys
        if not is_new:
            start_head(loaded, len(self.labels), head, rows)
        elif rows and has_head(config):  # of another size, which transformers has left out
            own = self.load_with_head(loader)
            if f"{name}.weight" not in own.missing_keys:
                start_head(loaded, len(self.labels), own.model.get_submodule(name), rows)
        return loaded

    @abstractmethod
    def load_with_head(self, loader: ModelLoader, **settings: Any) -> Loaded: ...

    def show(self, row: pa.RecordBatch) -> Example:
        (values,) = row.to_pylist()
        return Example.labelled(self.input_of(values), self.labels_of(values))

    @abstractmethod
    def input_of(self, row: dict[str, Any]) -> str: ...

    @abstractmethod
    def labels_of(self, row: dict[str, Any]) -> list[str]: ...

    @abstractmethod
    def label_tensor(self, rows: pa.RecordBatch) -> Tensor:
        """For `batch["labels"]`."""

    @abstractmethod
    def preview(self, row: dict[str, Any]) -> dict[str, str]:
        """A preprocessed row as a report shows it: its `text` or its `image`."""


def worst_rows(outputs: Outputs, wrong: Any, rows: ArrowDataset) -> list[tuple[Any, dict[str, Any]]]:
    """Of those that are wrong, the ones with the highest loss: where each is in the outputs, and the row."""
    found = np.flatnonzero(wrong)
    found = found[np.lexsort((outputs["row"][found], -outputs["loss"][found]))][:SHOWN]
    return [(at, rows.take(outputs["row"][at : at + 1]).to_pylist()[0]) for at in found]
