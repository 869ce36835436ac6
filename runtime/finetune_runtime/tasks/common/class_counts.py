"""A classifier's metrics, tested against scikit-learn's. Loading that takes longer than most validations."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from finetune_runtime.data.sampler import Indices
from finetune_runtime.run_folder.findings import ClassScore

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class ClassCounts:
    """Of each class that occurs among the true ones or the predicted ones."""

    classes: Indices
    true: Scores
    predicted: Scores
    right: Scores

    @classmethod
    def of(cls, predicted: Indices, true: Indices) -> Self:
        classes = np.union1d(predicted, true)
        found = (true, predicted, true[true == predicted])
        return cls(classes, *(np.bincount(each, minlength=classes[-1] + 1)[classes] * 1.0 for each in found))

    @property
    def precision(self) -> Scores:
        return self.right / self.predicted.clip(1)

    @property
    def recall(self) -> Scores:
        return self.right / self.true.clip(1)

    @property
    def f1(self) -> Scores:
        return 2 * self.right / (self.true + self.predicted)

    @property
    def matthews_correlation(self) -> float:
        rows = self.true.sum()
        denominator = (rows**2 - self.true @ self.true) * (rows**2 - self.predicted @ self.predicted)
        return (
            float((self.right.sum() * rows - self.true @ self.predicted) / denominator**0.5)
            if denominator
            else 0.0
        )

    def scores(self, names: list[str]) -> list[ClassScore]:
        by_class = zip(self.classes, self.precision, self.recall, self.f1, self.true, strict=True)
        return [
            ClassScore(label=names[label], rows=int(count), precision=precision, recall=recall, f1=f1)
            for label, precision, recall, f1, count in by_class
        ]
