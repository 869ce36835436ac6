from typing import Any

from finetune_api.spec import Data
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.labels import LabelCounter, fit_label_encoder


class ClassLabel(Target):
    """One class in each row."""

    has_class_names = True

    def __init__(self, name: str, data: Data) -> None:
        super().__init__(name, data)
        self._counters = {split: LabelCounter(name) for split in data.splits}

    @classmethod
    def likeness(cls, values: list[str]) -> tuple[float, ...]:
        """Always filled, and with the fewest values."""
        return all(values), len(set(values)) > 1, -len(set(values))

    def parse(self, cell: Any, split: str, origin: str) -> str:
        return self._counters[split].add(cell, origin)

    def fit(self, source: str) -> None:
        self._encoder = fit_label_encoder(source, self._counters, self.data)
        self.class_names = self._encoder.names

    def encode(self, cells: list[str]) -> Any:
        return [self._encoder.numbers[label] for label in cells]

    def strata(self, encoded: Any) -> Any:
        return encoded.to_numpy()

    def classes_in(self, encoded: Any) -> Any:
        return encoded.to_numpy()
