"""What preparation and the engine need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from finetune_api.spec import BuiltInSpec, Data
from finetune_runtime.data.columns import Row
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.data.sources import Source
from finetune_runtime.data.tables import SkipStats
from finetune_runtime.models.loader import Loaded, ModelLoader

Batch = dict[str, Tensor]
Scores = NDArray[np.float64]


@dataclass
class Task(ABC):
    auto_class: ClassVar[str]
    """The name of transformers' class for the task."""
    pipeline: ClassVar[str]
    peft_type: ClassVar[str | None] = None
    default_max_length: ClassVar[int | None] = 512
    """None for a task without tokens."""
    joins_rows: ClassVar[bool] = False
    """Otherwise `encode` gives one row for each that it is given."""
    collates_slowly: ClassVar[bool] = False
    """Whether that is worth processes of its own, some steps ahead."""

    spec: BuiltInSpec
    processor: Any
    """The tokenizer or the image processor."""
    max_length: int
    labels: list[str]

    @property
    def pads_on_left(self) -> bool:
        return False

    @classmethod
    @abstractmethod
    def read(cls, source: Source, data: Data, skips: SkipStats) -> Iterator[Row]: ...

    @classmethod
    def supports(cls, config: Any) -> bool:
        """Whether there is a model of this architecture for the task."""
        remote = cls.auto_class in getattr(config, "auto_map", {})
        return remote or type(config) in getattr(transformers, cls.auto_class)._model_mapping

    @classmethod
    def load_processor(cls, source: ModelLoader) -> Any:
        return source.tokenizer()

    def fit_processor(self, rows: Iterator[pa.RecordBatch]) -> None:  # noqa: B027 - most need nothing
        """Changes the processor to suit all rows, before any is encoded. It is exported that way."""

    @abstractmethod
    def encode(self, rows: pa.RecordBatch) -> dict[str, Any]:
        """Unpadded columns, with `length`, a row's tokens before any cut, and `targets`, its loss terms."""

    @abstractmethod
    def load_model(self, source: ModelLoader) -> Loaded: ...

    @abstractmethod
    def collate(self, rows: pa.RecordBatch, rng: RowRng) -> Batch: ...

    @abstractmethod
    def loss(self, model: Any, batch: Batch) -> Tensor:
        """The sum over the targets, so that pieces of a batch add up to the whole."""

    @abstractmethod
    def score(self, model: Any, batch: Batch) -> Tensor:
        """Rows of a few numbers, which `metrics` gets for all of validation."""

    @abstractmethod
    def metrics(self, scores: Scores) -> dict[str, float]:
        """`loss` and the task's other metrics."""


def on_device(batch: Batch, device: torch.device) -> Batch:
    return {name: pinned(tensor, device).to(device, non_blocking=True) for name, tensor in batch.items()}


def pinned(tensor: Tensor, target: torch.device) -> Tensor:
    """A copy from ordinary memory may wait for the GPU."""
    return tensor.pin_memory() if tensor.is_cpu and target.type == "cuda" else tensor


def logits_of(model: Any, batch: Batch) -> Tensor:
    logits: Tensor = model(
        **{name: batch[name] for name in batch if name not in ("labels", "positions")}
    ).logits
    return logits
