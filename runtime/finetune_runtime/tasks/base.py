"""What preparation, the engine and `finetune predict` need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import pyarrow as pa
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from finetune_api.base import Json
from finetune_api.spec import BuiltInSpec
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.run_folder.dataset import Example
from finetune_runtime.run_folder.findings import Findings

Given = str | tuple[str, str]
"""A text, a file's path, or a pair of texts."""
Batch = dict[str, Tensor]
Agreed = Callable[[bool], list[bool]]
"""Makes one rank's flag that of all which run the model with it."""
Outputs = dict[str, NDArray[Any]]
"""What `Evaluator.step` gave for a whole split, joined. `row` has the rows' numbers, in the same order."""


class Step(Protocol):
    """One global batch, however it is divided among ranks and micro-batches."""

    def gather(self, function: Callable[[Any, Batch], Tensor]) -> Tensor:
        """What `function(model, batch)` gives for every row, with `backward`'s dropout but no gradient."""

    def backward(self, **by_row: Tensor) -> None:
        """Of `Task.loss`. Each batch gets its rows of the given tensors, which are in `gather`'s order."""


class Evaluator(ABC):
    @abstractmethod
    def step(self, model: Any, batch: Batch) -> dict[str, Tensor]:
        """Each tensor has an entry for every row, or one for the whole batch."""

    @abstractmethod
    def metrics(self, outputs: Outputs) -> dict[str, float]:
        """`loss`, and those that the descriptor lists."""

    def findings(self, outputs: Outputs, rows: ArrowDataset) -> Findings | None:
        """What the report shows of the best validation."""
        return None

    def final_findings(
        self, best_model: Callable[[], tuple[Any, torch.dtype]], rows: ArrowDataset, agreed: Agreed
    ) -> Findings | None:
        """What it shows instead, if that takes the model itself. It runs once, on the main rank or,
        if the model is sharded, on all of them alike."""
        return None


@dataclass
class Task(ABC):
    auto_class: ClassVar[str]
    """The name of transformers' class for the task."""
    peft_type: ClassVar[str | None] = None
    trains_whole_head: ClassVar[bool] = False
    """Also under LoRA."""
    exports_as_validated: ClassVar[bool] = True
    """False if `finish_model` changes weights. Validation then cannot show that 16 bits are enough."""
    default_max_length: ClassVar[int | None] = 512
    """None for a task without tokens."""
    joins_rows: ClassVar[bool] = False
    """Whether the rows are documents of running text, which `preprocess` cuts anew."""
    collates_slowly: ClassVar[bool] = False
    """Whether that is worth processes of its own, some steps ahead."""

    spec: BuiltInSpec
    processor: Any
    """The tokenizer or the image processor."""
    max_length: int
    labels: list[str]
    statistics: dict[str, float] = field(default_factory=dict)
    """This and the labels come from the type of the column that is predicted, or from `fit_processor`."""
    added_tokens: list[int] = field(default_factory=list)
    """The ids in the rows that are no part of ordinary text, or that the model has no embedding for."""
    notes: list[str] = field(default_factory=list)
    """How the model was adapted to the data."""
    cautions: list[str] = field(default_factory=list)

    @property
    def usage(self) -> Json:
        """What `predict` must know of how the model was trained. The model card keeps it."""
        return {}

    @property
    def pads_on_left(self) -> bool:
        return False

    @classmethod
    def supports(cls, config: Any) -> bool:
        """Whether there is a model of this architecture for the task."""
        remote = cls.auto_class in getattr(config, "auto_map", {})
        return remote or type(config) in getattr(transformers, cls.auto_class)._model_mapping

    @classmethod
    def load_processor(cls, loader: ModelLoader) -> Any:
        return loader.tokenizer()

    def fit_config(self, config: Any) -> None:  # noqa: B027 - most need nothing
        """Takes note of what in the pretrained model does not suit the data."""

    def fit_processor(self, rows: Iterator[pa.RecordBatch]) -> None:  # noqa: B027 - most need nothing
        """Changes the processor to suit all rows, before any is preprocessed. It is exported that way."""

    @abstractmethod
    def preprocess(self, rows: pa.RecordBatch) -> dict[str, Any]:
        """Unpadded columns, with `length`, a row's tokens before any cut, and `targets`, its loss terms.

        Rows with equal `inputs` are held out together. By default those are all columns but the labels.
        """

    @abstractmethod
    def show(self, row: pa.RecordBatch) -> Example:
        """One preprocessed row."""

    @abstractmethod
    def load_model(self, loader: ModelLoader) -> Loaded: ...

    @abstractmethod
    def collate(self, rows: pa.RecordBatch, rng: RowRng) -> Batch: ...

    @abstractmethod
    def loss(self, model: Any, batch: Batch) -> Tensor:
        """The sum over the targets, so that micro-batches add up to the whole batch."""

    def training_step(self, step: Step) -> None:
        """For a loss in which the rows of a batch depend on each other. `loss` must work without it too,
        since the fast paths are checked on that."""
        step.backward()

    @abstractmethod
    def evaluator(self) -> Evaluator: ...

    def finish_model(self, model: Any) -> None:  # noqa: B027 - most need nothing
        """Turns the trained head into the one to export, before any adapter is saved or merged."""

    def save_model(self, model: Any, weights: dict[str, Tensor], folder: Path) -> None:
        """With those weights, which may be only some of the model's, in one file."""
        model.save_pretrained(folder, state_dict=weights, max_shard_size=2**60)

    @classmethod
    @abstractmethod
    def predict(cls, pipeline: Any, given: Given, usage: Json) -> Json:
        """An export's answer: `labels` with their scores, a `value` or a `text`. May raise ValueError."""

    @abstractmethod
    def example_code(self) -> str:
        """For the model card: Python that sets `result` from the pipeline `pipe`, as validation would."""


def logits_of(model: Any, batch: Batch) -> Tensor:
    logits: Tensor = model(
        **{name: batch[name] for name in batch if name not in ("labels", "positions")}
    ).logits
    return logits


def top_labels(scores: list[Json]) -> Json:
    """Of a pipeline's answer."""
    return {"labels": {score.get("label", score.get("token_str")): score["score"] for score in scores[:3]}}
