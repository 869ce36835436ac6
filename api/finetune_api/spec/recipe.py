"""What decides a built-in task's result: the model, the data and the optimizer."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from finetune_api.base import Rule, Section
from finetune_api.spec.columns import Columns
from finetune_api.spec.fields import Count, DataLocations, InputLocation, Name
from finetune_api.tasks import TASKS

_METRICS = dict.fromkeys(metric for task in TASKS.values() for metric in task.directions)

if TYPE_CHECKING:
    Metric = str
    TaskName = str
else:
    Metric = Literal[*_METRICS]
    TaskName = Literal[*TASKS, "custom"]


class Lora(Section):
    rank: Annotated[int, Field(ge=1, le=4096)] = 16
    """The width of each adapter."""
    alpha: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """An adapter's output is scaled by alpha / rank. By default twice the rank."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout on an adapter's input."""
    target_modules: Annotated[list[Name], Field(min_length=1, max_length=64)] | None = None
    """The layers to adapt, by the end of their names, such as q_proj. By default every linear layer below
    the head, or every convolution in a model that has none."""
    quantize: bool = False
    """QLoRA: holds the frozen linear layers in 4 bits."""
    merge: bool = True
    """Whether model/ holds the whole model with the adapter merged in, beside adapter/. If not, model/
    holds the adapter alone."""


class PretrainedModel(Section):
    name: InputLocation
    """A Hugging Face Hub name such as google-bert/bert-base-cased, or a folder: gs://, s3://,
    pvc://claim/path, or a path when run locally."""
    revision: Name | None = None
    """A branch, tag or commit on the Hub. It is pinned to a commit when the job first starts."""
    tokenizer: InputLocation | None = None
    """A Hub name or a folder whose tokenizer and chat template are used instead of the model's own."""
    from_scratch: bool = False
    """Whether to take only the model's config.json, and start from random weights."""
    lora: Lora | None = None
    """Trains small adapters and leaves the model's own weights frozen. {} takes the defaults."""
    trust_remote_code: bool = False
    """Whether to run Python code that comes with the model."""

    rules = (
        Rule(
            "lora would leave the random weights of fromScratch frozen; set one of them",
            "!(self.fromScratch && has(self.lora))",
            lambda self: not (self.from_scratch and self.lora),
        ),
    )


class Data(Section):
    train: DataLocations
    """The training data: a file, a folder or a pattern with *, at gs://, s3://, pvc://claim/path or, when
    run locally, a path relative to the manifest. A Hub data set is
    hf://datasets/owner/name?config=NAME&split=train. A list of these is mixed."""
    validation: DataLocations | None = None
    """The data that the model is scored on. Without it, a share of the training rows is held out."""
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The share of the rows, and of each class, that the seed holds out when there is no validation
    data."""
    columns: Columns = Columns()
    """Which columns to read: by name, or by number, from 1, in a file without a header. By default each
    has its own name."""
    as_chat: bool = False
    """For sft: whether a prompt and its completion are a user's question and the assistant's answer, and go
    through the model's chat template if it has one. Otherwise they are joined as they are."""
    encoding: Annotated[str, Field(min_length=1, max_length=32)] = "utf-8"
    """How the text files are encoded, such as windows-1252 or utf-16."""
    sheet: Name | None = None
    """The sheet of a workbook. Needed only if several have the columns."""
    similar_labels: Literal["refuse", "merge", "keep"] = "refuse"
    """What becomes of training labels that differ only as Spam, spam and spam. do, or as 1 and 1.0. merge
    makes them one class with the commonest spelling; keep makes each a class, even if the labels look like
    scores or like lists of labels."""

    @property
    def splits(self) -> dict[str, dict[str, str]]:
        """The locations of each split that is given, by their fields: `data.train`, or `data.train.0`."""
        given = {"train": self.train, "validation": self.validation}
        return {
            name: {f"data.{name}": at}
            if isinstance(at, str)
            else {f"data.{name}.{number}": each for number, each in enumerate(at)}
            for name, at in given.items()
            if at
        }


class Training(Section):
    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Passes over the training rows. 3 unless maxSteps is set."""
    max_steps: Count | None = None
    """Optimizer steps to take, instead of a number of epochs."""
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] = 32
    """Rows in one optimizer step, over all workers together."""
    micro_batch_size: Count | None = None
    """The most rows that one worker takes at a time; gradients accumulate until the batch is complete. By
    default a GPU takes as many tokens as fit its memory."""
    gradient_checkpointing: bool | None = None
    """Saves memory by computing layers' activations again in the backward pass. By default only as many
    layers do that as must. true is all of them, and false none."""
    sharded: bool | None = None
    """Divides the weights, gradients and optimizer among the GPUs with FSDP2. By default that is done if the
    model does not fit one GPU."""
    optimize: Literal["auto", "none"] | None = None
    """By default auto: the job checks faster paths against the plain one, and trains on the best that
    passes. none keeps to the plain path."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """AdamW's learning rate after the warm-up. By default 5e-5, or 3e-4 with lora or fromScratch."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the learning rate falls after the warm-up."""
    warmup_ratio: Annotated[float, Field(ge=0, le=1)] = 0.06
    """The share of steps over which the learning rate rises from zero."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """AdamW's weight decay. Biases and normalisation weights are exempt."""
    max_grad_norm: Annotated[float, Field(ge=0)] = 1.0
    """The norm that gradients are clipped to. 0 turns clipping off."""
    max_length: Annotated[int, Field(ge=8, le=1_000_000)] | None = None
    """Tokens to keep of each row; longer rows are cut and counted. For causal-lm and masked-lm, the tokens
    in a block. By default 512, or 2048 for sft, within the model's limit. Rows are never padded to it."""
    augmentation: Literal["none", "crop", "crop-and-flip"] = "crop"
    """How training images vary between epochs. Flip only those whose class a mirror leaves as it is."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """The arithmetic of the forward pass; weights stay in fp32. auto is bf16 where the GPU or CPU has
    it, fp16 on older GPUs, and fp32 on other CPUs."""
    validate_every_steps: Count | None = None
    """Steps between validations. By default one epoch. The last step is always validated."""
    best_by: Metric | None = None
    """The validation metric that picks the exported model: by default the one that docs/tasks.md
    lists first for the task. The lower loss breaks a tie."""
    early_stopping_patience: Count | None = None
    """Ends training once this many validations in a row have found no better model."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the held-out rows, the order of rows, new layers, dropout, masks and crops."""

    rules = (
        Rule(
            "set epochs or maxSteps, not both",
            "!(has(self.epochs) && has(self.maxSteps))",
            lambda self: None in (self.epochs, self.max_steps),
        ),
    )
