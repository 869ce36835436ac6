import json
import re
from collections import Counter
from typing import Any

from finetune_api.spec import Data
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.file import bad_data
from finetune_runtime.data.label_lists import is_list, items_of, mark_of, separator_of, vector_width
from finetune_runtime.data.labels import LabelCounter, LabelEncoder, cleaned, fit_label_encoder


class LabelSet(Target):
    """Any number of classes in each row: a list, a cell such as `a|b`, or a column of 0 and 1 for each."""

    when_empty = "keep"
    has_class_names = True

    def __init__(self, name: str, data: Data) -> None:
        super().__init__(name, data)
        self._cells: dict[str, Counter[str]] = {split: Counter() for split in data.splits}
        self._first_seen: dict[str, str] = {}

    @classmethod
    def takes_nested(cls, cell: Any) -> bool:
        return True

    @classmethod
    def could_be(cls, values: list[str]) -> bool:
        return True

    @classmethod
    def recognize(cls, values: list[str], by_name: bool) -> bool:
        """Some rows have several labels, which recur in other company."""
        if by_name and all(map(is_list, values)):
            return True
        separator = separator_of(Counter(values))
        sets = {frozenset(items_of(value, separator)) for value in values}
        counts = Counter(label for labels in sets for label in labels)
        recurring = sum(count > 1 for count in counts.values())
        return any(len(labels) > 1 for labels in sets) and recurring > len(counts) / 2

    @classmethod
    def likeness(cls, values: list[str]) -> tuple[float, ...]:
        return cls.recognize(values, False), -len(set(values))

    @classmethod
    def recognize_list(cls, columns: dict[Any, list[str]]) -> list[Any]:
        return [
            name for name, values in columns.items() if any(values) and set(map(mark_of, values)) <= {0, 1}
        ]

    def parse(self, cell: Any, split: str, origin: str) -> str:
        if isinstance(cell, dict):
            cell = json.dumps([name for name, mark in cell.items() if _is_marked(mark, name, origin)])
        cell = (cell or "").strip()
        if cell.startswith("{") or (cell.startswith("[") and re.match(r"\[\s*[\[{]", cell)):
            raise bad_data(origin, f"the {self.name} should be a plain list, not {cell:.60}.")
        self._cells[split][cell] += 1
        self._first_seen.setdefault(cell, origin)
        return str(cell)

    def fit(self, source: str) -> None:
        separator = separator_of(sum(self._cells.values(), Counter[str]()), self._first_seen)
        self._labels = {cell: items_of(cell, separator) for cell in self._first_seen}
        listed = self.data.columns.to_json().get(self.name)
        names = [cleaned(str(column)) for column in listed] if isinstance(listed, list) else []
        if not names and (width := vector_width(self._labels, self._first_seen)):
            names = [str(number) for number in range(width)]
            for cell, marks in self._labels.items():
                self._labels[cell] = [str(at) for at, mark in enumerate(marks) if mark_of(mark)]
        if not any(self._labels[cell] for cell in self._cells["train"]):
            raise bad_data(source, f"no row has a label. Check spec.data.columns.{self.name}.")
        self._encoder = _numbered(names) if names else fit_label_encoder(source, self._counters(), self.data)
        self.class_names = self._encoder.names
        self.statistics = self._shares()

    def encode(self, cells: list[str]) -> Any:
        import pyarrow as pa

        numbers = [sorted({self._encoder.numbers[label] for label in self._labels[cell]}) for cell in cells]
        return pa.array(numbers, pa.list_(pa.int32()))

    def strata(self, encoded: Any) -> Any:
        """Each row's rarest class, counted from 1, or 0 if it has none."""
        import numpy as np

        shares = [self.statistics[name] for name in self.class_names]
        return np.array([min(row, key=shares.__getitem__, default=-1) + 1 for row in encoded.to_pylist()])

    def classes_in(self, encoded: Any) -> Any:
        return encoded.combine_chunks().flatten().to_numpy()

    def _shares(self) -> dict[str, float]:
        """Of the training rows, for each class. Smoothed, so that none is 0 or 1."""
        cells, counts = self._cells["train"], [0.5] * len(self.class_names)
        for cell, count in cells.items():
            for number in {self._encoder.numbers[label] for label in self._labels[cell]}:
                counts[number] += count
        return {
            name: count / (cells.total() + 1) for name, count in zip(self.class_names, counts, strict=True)
        }

    def _counters(self) -> dict[str, LabelCounter]:
        counters = {split: LabelCounter(self.name) for split in self._cells}
        for split, cells in self._cells.items():
            for cell, count in cells.items():
                for label in self._labels[cell]:
                    counters[split].add(label, self._first_seen[cell], count)
        return counters


def _is_marked(cell: str | None, column: str, origin: str) -> bool:
    if (mark := mark_of(cell or "")) not in (0, 1):
        raise bad_data(origin, f"column {column!r} should hold 0 or 1, not {cell!r:.40}.")
    return mark == 1


def _numbered(names: list[str]) -> LabelEncoder:
    return LabelEncoder(names, {name: number for number, name in enumerate(names)})
