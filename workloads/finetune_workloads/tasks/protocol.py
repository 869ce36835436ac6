"""What the engine needs from a task."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from finetune_workloads.inputs import Inputs
from finetune_workloads.models import ModelSource
from finetune_workloads.runs.encoded import Dataset

Batch = dict[str, Tensor]
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Examples:
    train: pa.Table
    validation: pa.Table
    labels: dict[str, int]


class Task(Protocol):
    def read(self, inputs: Inputs) -> Examples:
        """Reads and checks the user's rows."""

    def supports(self, config: Any) -> bool:
        """Whether transformers has a model of this architecture for the task."""

    def encode(self, rows: pa.Table, tokenizer: Any, max_length: int) -> pa.Table:
        """Unpadded rows with at least `input_ids` and `truncated`."""

    def load_model(self, source: ModelSource, dataset: Dataset, tokenizer: Any) -> Any: ...

    def collate(self, rows: pa.Table, tokenizer: Any) -> Batch: ...

    def count_targets(self, rows: pa.Table) -> int:
        """What a batch's summed loss is divided by: its rows, or its tokens."""

    def loss(self, model: Any, batch: Batch) -> Tensor:
        """The sum over the batch, so that pieces of a batch add up to the whole."""

    def score(self, model: Any, batch: Batch) -> Tensor:
        """A few numbers for each validation row."""

    def metrics(self, scores: Scores) -> dict[str, float]:
        """`loss` and the task's other metrics, from the scores of all rows."""
