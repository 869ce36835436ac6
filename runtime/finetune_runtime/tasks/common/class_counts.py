"""A classifier's metrics, tested against scikit-learn's. Loading that takes longer than most validations."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from finetune_runtime.data.sampler import Indices
from finetune_runtime.tasks.base import Scores


@dataclass(frozen=True)
class ClassCounts:
    """Of each class that occurs among the true ones or the predicted ones."""

    classes: Indices
    true: Scores
    predicted: Scores
    right: Scores

    @classmethod
    def of(cls, scores: Scores) -> Self:
        """A row of `scores` begins with the loss, the predicted class and the true one."""
        predicted, true = scores[:, 1:3].T.astype(int)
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
        distributed = (rows**2 - self.true @ self.true) * (rows**2 - self.predicted @ self.predicted)
        return (
            float((self.right.sum() * rows - self.true @ self.predicted) / distributed**0.5)
            if distributed
            else 0.0
        )
