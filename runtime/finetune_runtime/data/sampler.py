"""Which rows make up each step. It depends on the seed alone, so any number of workers can resume."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np
from numpy.typing import NDArray

from finetune_api.spec import Training

DEFAULT_EPOCHS = 3

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class BatchSampler:
    rows: int
    training: Training

    @property
    def steps_per_epoch(self) -> int:
        return ceil(self.rows / self.training.batch_size)

    @property
    def total_steps(self) -> int:
        return self.training.max_steps or (self.training.epochs or DEFAULT_EPOCHS) * self.steps_per_epoch

    def epoch(self, step: int) -> int:
        return step // self.steps_per_epoch

    def batch(self, step: int) -> Indices:
        """The global batch that follows `step` steps. An epoch's last one may be short."""
        epoch, position = divmod(step, self.steps_per_epoch)
        size = self.training.batch_size
        return shuffled(self.rows, self.training.seed, epoch)[position * size : (position + 1) * size]


@lru_cache(maxsize=2)  # an epoch and the next
def shuffled(rows: int, *seed: int) -> Indices:
    # Unlike Generator, RandomState promises the same stream in every NumPy release.
    return np.random.RandomState(seed).permutation(rows)


def make_micro_batches(rows: Indices, sizes: Indices, max_rows: int, max_tokens: int | None) -> list[Indices]:
    """Longest first, so that rows of like length are padded together. `sizes` has every row's tokens."""
    rest, found = rows[np.argsort(-sizes[rows], kind="stable")], []
    while len(rest):
        count = min(max_rows, max(1, max_tokens // sizes[rest[0]])) if max_tokens else max_rows
        found.append(rest[:count])
        rest = rest[count:]
    return found


@dataclass(frozen=True)
class RowRng:
    """What masks and crops are drawn from. It is the same on whichever worker a row lands."""

    seed: int
    epoch: int | None
    """None in validation, which draws the same every time."""
    rows: Indices

    def of_rows(self) -> list[np.random.RandomState]:
        draw = 0 if self.epoch is None else self.epoch + 1
        return [np.random.RandomState(np.random.PCG64([self.seed, draw, row])) for row in self.rows.tolist()]
