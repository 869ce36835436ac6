"""What a user asks for. The docstrings are what `kubectl explain` shows."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Json, Rule, Section
from finetune_api.locations import DATA_LOCATION_PATTERN, DNS_NAME, LOCATION_PATTERN

QUANTITY_OF_BYTES = r"^[1-9][0-9]{0,8}(\.[0-9]{1,3})?(Mi|Gi|Ti|M|G|T)$"
QUANTITY_OF_CORES = r"^([1-9][0-9]{0,5}m|[1-9][0-9]{0,2}(\.[0-9]{1,3})?|0\.[1-9][0-9]{0,2})$"
HUB_NAME = r"^[A-Za-z0-9][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$"

Name = Annotated[str, Field(min_length=1, max_length=256)]
DataLocation = Annotated[str, Field(pattern=DATA_LOCATION_PATTERN, max_length=1024)]
Location = Annotated[str, Field(pattern=LOCATION_PATTERN, max_length=1024)]
ObjectName = Annotated[str, Field(pattern=f"^{DNS_NAME}$", max_length=253)]
LabelValue = Annotated[str, Field(pattern=f"^{DNS_NAME}$", max_length=63)]
Column = Annotated[int, Field(ge=1)] | Name
Bytes = Annotated[str, Field(pattern=QUANTITY_OF_BYTES)]
Cores = Annotated[int, Field(ge=1)] | Annotated[str, Field(pattern=QUANTITY_OF_CORES)]
Count = Annotated[int, Field(ge=1, le=100_000_000)]
Seconds = Annotated[int, Field(ge=0, le=100_000_000)]
Metric = Literal["accuracy", "f1", "matthews_correlation", "loss"]
TaskName = Literal["text-classification", "image-classification", "causal-lm", "masked-lm", "sft"]

CLASSIFIERS = ["text-classification", "image-classification"]
COLUMNS_OF = {
    "text-classification": ["text", "textPair", "label"],
    "image-classification": ["image", "label"],
    "causal-lm": ["text"],
    "masked-lm": ["text"],
    "sft": ["prompt", "completion", "messages", "tools"],
}
_ALL_COLUMNS = list(dict.fromkeys(name for names in COLUMNS_OF.values() for name in names))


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
    name: Location
    """A Hugging Face Hub name such as google-bert/bert-base-cased, or a folder: gs://, s3://,
    pvc://claim/path, or a path when run locally."""
    revision: Name | None = None
    """A branch, tag or commit on the Hub. It is pinned to a commit when the job first starts."""
    tokenizer: Location | None = None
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


class Columns(Section):
    text: Column | None = None
    """The text to classify, or to model."""
    text_pair: Column | None = None
    """A second text, when a pair is classified. Read only if it is set."""
    label: Column | None = None
    """The class: a name or a number."""
    image: Column | None = None
    """In a table of images: the path of each, relative to the table, or in Parquet the image itself."""
    prompt: Column | None = None
    """For sft: the text that the model is given."""
    completion: Column | None = None
    """For sft: the text that the model learns to add."""
    messages: Column | None = None
    """For sft: a conversation. Read instead of prompt and completion if the data has it and they are not
    set."""
    tools: Column | None = None
    """For sft: the functions that a conversation may call. A row may be without."""

    rules = (
        Rule(
            "give every column by name, or every column by number for a file without a header",
            # Comparing two types directly is over the API server's cost limit.
            " || ".join(
                " && ".join(f"(!has(self.{name}) || type(self.{name}) == {kind})" for name in _ALL_COLUMNS)
                for kind in ("int", "string")
            ),
            lambda self: len({type(column) for column in self.to_json().values()}) <= 1,
        ),
        Rule(
            "set messages and tools, or prompt and completion, not both kinds",
            "!((has(self.messages) || has(self.tools)) && (has(self.prompt) || has(self.completion)))",
            lambda self: not ((self.messages or self.tools) and (self.prompt or self.completion)),
        ),
    )


class Data(Section):
    train: DataLocation
    """The training data: a file, a folder or a pattern with *, at gs://, s3://, pvc://claim/path or, when
    run locally, a path relative to the manifest. A Hub data set is
    hf://datasets/owner/name?config=NAME&split=train."""
    validation: DataLocation | None = None
    """The data that the model is scored on. Without it, a share of the training rows is held out."""
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The share of the rows, and of each class, that the seed holds out when there is no validation
    data."""
    columns: Columns = Columns()
    """Which columns to read: by name, or by number, from 1, in a file without a header. By default each
    has its own name."""
    encoding: Annotated[str, Field(min_length=1, max_length=32)] = "utf-8"
    """How the text files are encoded, such as windows-1252 or utf-16."""
    sheet: Name | None = None
    """The sheet of a workbook. Needed only if several have the columns."""
    similar_labels: Literal["refuse", "merge", "keep"] = "refuse"
    """What becomes of training labels that differ only as Spam, spam and spam. do, or as 1 and 1.0. merge
    makes them one class with the commonest spelling; keep makes each a class."""


class Training(Section):
    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Passes over the training rows. 3 unless maxSteps is set."""
    max_steps: Count | None = None
    """Optimizer steps to take, instead of a number of epochs."""
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] = 32
    """Rows in one optimizer step, over all workers together."""
    micro_batch_size: Count | None = None
    """The most rows that one worker takes at a time; gradients accumulate until the batch is complete. By
    default a GPU takes its whole share, and halves that whenever it runs out of memory."""
    gradient_checkpointing: bool = False
    """Saves memory by computing each layer's activations again in the backward pass."""
    sharded: bool = False
    """Divides the weights, gradients and optimizer among the GPUs with FSDP2, for a model that does not
    fit one."""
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
    """The validation metric that picks the exported model: by default accuracy for a classifier, otherwise
    loss. The lower loss breaks a tie."""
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


class Compute(Section):
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    """Pods that train together."""
    gpus_per_worker: Annotated[int, Field(ge=0, le=16)] | None = None
    """GPUs in each pod. By default 1 if an accelerator is named, otherwise 0. A local run uses the GPUs
    that it finds unless this is 0."""
    accelerator: LabelValue | None = None
    """The type of GPU, as the nodes' label spells it: nvidia-l4, for example."""
    cpu: Cores | None = None
    """Cores to request for each pod, such as 4 or 500m. By default 3 for each GPU, or 2 without any."""
    memory: Bytes | None = None
    """Memory for each pod, such as 16Gi. By default 12Gi for each GPU, or 8Gi without any."""

    rules = (
        Rule(
            "an accelerator needs gpusPerWorker of at least 1",
            "!has(self.accelerator) || !has(self.gpusPerWorker) || self.gpusPerWorker > 0",
            lambda self: self.accelerator is None or self.gpus_per_worker != 0,
        ),
    )

    @property
    def gpus(self) -> int:
        """GPUs in each pod."""
        return int(self.accelerator is not None) if self.gpus_per_worker is None else self.gpus_per_worker

    @property
    def cpu_quantity(self) -> str:
        return str(self.cpu or 3 * self.gpus or 2)

    @property
    def memory_quantity(self) -> str:
        return self.memory or f"{12 * self.gpus or 8}Gi"

    @property
    def cores(self) -> float:
        quantity = self.cpu_quantity
        return int(quantity[:-1]) / 1000 if quantity.endswith("m") else float(quantity)


class Queue(Section):
    name: LabelValue | None = None
    """A Kueue LocalQueue in the job's namespace. By default the one that the operator was installed with."""
    priority: LabelValue | None = None
    """A Kueue WorkloadPriorityClass."""


class Checkpointing(Section):
    every_seconds: Seconds = 300
    """Seconds of training between saves; 0 turns these off. A job also saves when it is evicted and
    whenever validation finds a new best model."""
    every_steps: Count | None = None
    """Steps between saves, besides those by time."""
    keep: Annotated[int, Field(ge=1, le=1000)] = 2
    """How many of the latest checkpoints to keep. The best one is kept as well."""
    grace_seconds: Annotated[int, Field(ge=1, le=3600)] = 300
    """The longest that an evicted job may take to save. Its pods go as soon as the save is whole."""


class Limits(Section):
    retries: Annotated[int, Field(ge=0, le=100)] = 5
    """How often to restart from the last checkpoint after a lost pod, a hang or another passing fault.
    Preemption spends none of these."""
    running_seconds: Count | None = None
    """The job saves and fails once it has held quota for this long, over all attempts."""
    start_seconds: Count = 1800
    """The longest that pods may take to start once admitted, and workers to load or export the model."""
    stall_seconds: Count = 600
    """An attempt that makes no progress for this long is ended and retried."""


class Publish(Section):
    repo: Annotated[str, Field(pattern=HUB_NAME, max_length=200)]
    """The model repository, as owner/name. It is made if it does not exist."""
    private: bool = True
    """Whether the repository must be private. One that is public already is then refused."""


def _only_for(tasks: list[str], what: str, cel: str, is_set: Callable[["Spec"], object]) -> Rule:
    return Rule(
        f"{what} is only for {', '.join(tasks)}",
        f"!({cel}) || self.task in {tasks}",
        lambda self: not is_set(self) or self.task in tasks,
    )


def _column_rule(name: str) -> Rule:
    return _only_for(
        [task for task, names in COLUMNS_OF.items() if name in names],
        f"data.columns.{name}",
        f"has(self.data.columns.{name})",
        lambda self: name in self.data.columns.to_json(),
    )


_TEXT_TASKS = [task for task in COLUMNS_OF if task != "image-classification"]


class Spec(Section):
    task: TaskName
    """What the model learns to do."""
    model: PretrainedModel
    """The model to start from."""
    data: Data
    """The rows to learn from."""
    training: Training = Training()
    """The optimizer and its schedule."""
    compute: Compute = Compute()
    """The hardware. It changes how long the job takes, not what a batch is."""
    queue: Queue = Queue()
    """Where the job waits for quota. It can be changed while the job is Queued or Suspended."""
    checkpoint: Checkpointing = Checkpointing()
    """When to save, and what to keep."""
    limits: Limits = Limits()
    """When to give up."""
    output: Location | None = None
    """The folder that the job's run folder is made in: gs://, s3://, pvc://claim/path, or a path when run
    locally. By default the one that the operator was installed with, or runs beside the manifest."""
    publish: Publish | None = None
    """Also uploads the model to the Hugging Face Hub. It needs an HF_TOKEN that may write."""
    resume_from: Location | None = None
    """Another run to continue: a FineTuneJob's name, or its run folder. It is only read. Its task, model,
    data and training must be this job's, but for microBatchSize, gradientCheckpointing and sharded."""
    suspend: bool = False
    """Set it to save and free the quota. Clear it to queue again and continue from the same step."""
    ttl_seconds_after_finished: Seconds | None = None
    """Deletes the FineTuneJob this long after it ends. Its output stays."""
    image: Annotated[str, Field(pattern=r"^\S+$", max_length=512)] | None = None
    """An image built on the workloads image, to use instead of it."""
    secrets: Annotated[list[ObjectName], Field(max_length=16)] | None = None
    """Secrets whose keys become environment variables in the job's pods, such as HF_TOKEN."""

    rules = (
        *map(_column_rule, _ALL_COLUMNS),
        _only_for(
            CLASSIFIERS,
            "a training.bestBy other than loss",
            "has(self.training.bestBy) && self.training.bestBy != 'loss'",
            lambda self: self.training.best_by not in (None, "loss"),
        ),
        _only_for(
            ["causal-lm", "masked-lm"],
            "model.fromScratch",
            "self.model.fromScratch",
            lambda self: self.model.from_scratch,
        ),
        _only_for(
            _TEXT_TASKS, "model.tokenizer", "has(self.model.tokenizer)", lambda self: self.model.tokenizer
        ),
        _only_for(
            _TEXT_TASKS,
            "model.lora.quantize",
            "has(self.model.lora) && self.model.lora.quantize",
            lambda self: self.quantized,
        ),
        Rule(
            "4-bit weights cannot be sharded; set model.lora.quantize or training.sharded, not both",
            "!(has(self.model.lora) && self.model.lora.quantize && self.training.sharded)",
            lambda self: not (self.quantized and self.training.sharded),
        ),
    )

    @property
    def quantized(self) -> bool:
        return bool(self.model.lora and self.model.lora.quantize)

    @property
    def learning_rate(self) -> float:
        return self.training.learning_rate or (3e-4 if self.model.lora or self.model.from_scratch else 5e-5)

    @property
    def best_by(self) -> Metric:
        return self.training.best_by or ("accuracy" if self.task in CLASSIFIERS else "loss")

    def recipe(self) -> Json:
        """The settings that decide the result. Only a spec with the same recipe may continue a run."""
        return self.model_dump(
            mode="json",
            include={"task", "model", "data", "training"},
            exclude={"training": {"micro_batch_size", "gradient_checkpointing", "sharded"}},
        )
