from typing import Any

from finetune_api.spec import Data
from finetune_api.tasks import MULTI_LABEL_CLASSIFICATION, TEXT_REGRESSION
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.features.number import Number
from finetune_runtime.data.file import bad_data
from finetune_runtime.data.label_lists import mixed_cell
from finetune_runtime.data.labels import NO_LABEL, LabelCounter, fit_label_encoder

_FEW_ROWS = 8
_LONGEST_NAMES = 100
_MOST_LEVELS = 5  # fewer numbers than this may well name classes


class ClassLabel(Target):
    """One class in each row."""

    has_class_names = True

    def __init__(self, name: str, data: Data) -> None:
        super().__init__(name, data)
        self._counters = {split: LabelCounter(name) for split in data.splits}

    @classmethod
    def could_be(cls, values: list[str]) -> bool:
        """They recur, and are no paragraphs. A file of a few rows cannot show that."""
        recur = len(values) < _FEW_ROWS or len(set(values)) <= 0.6 * len(values)
        return recur and sum(map(len, values)) <= _LONGEST_NAMES * len(values) and super().could_be(values)

    @classmethod
    def likeness(cls, values: list[str]) -> tuple[float, ...]:
        """Always filled, and with the fewest values."""
        return all(values), len(set(values)) > 1, -len(set(values))

    def parse(self, cell: Any, split: str, origin: str) -> str:
        return self._counters[split].add(cell, origin)

    def fit(self, source: str) -> None:
        counts = self._counters["train"].counts
        if self.data.similar_labels != "keep":
            _require_classes(source, list(counts))
        self._encoder = fit_label_encoder(source, self._counters, self.data)
        self.class_names = self._encoder.names
        self.cautions = [
            f"Rows of the class {label}: {counts[label]:,}. If that means no label, remove them."
            for label in NO_LABEL
            if 0 < counts[label] < counts.total() / len(counts) / 2
        ]

    def encode(self, cells: list[str]) -> Any:
        return [self._encoder.numbers[label] for label in cells]

    def strata(self, encoded: Any) -> Any:
        return encoded.to_numpy()

    def classes_in(self, encoded: Any) -> Any:
        return encoded.to_numpy()


def _require_classes(source: str, labels: list[str]) -> None:
    otherwise = "If each is a class of its own, set spec.data.similarLabels to keep."
    if len(labels) > _MOST_LEVELS and Number.recognize(labels, by_name=False):
        problem = f"the labels look like scores: {', '.join(labels[:4])} and so on."
        raise bad_data(source, f"{problem} Set spec.task to {TEXT_REGRESSION.name}. {otherwise}")
    if cell := mixed_cell(labels):
        problem = f"cells such as {cell!r:.60} look like several labels."
        raise bad_data(source, f"{problem} Set spec.task to {MULTI_LABEL_CLASSIFICATION.name}. {otherwise}")
