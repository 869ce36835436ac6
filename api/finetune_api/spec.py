"""What a user asks for. The docstrings are what `kubectl explain` shows."""

from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Json, Rule, Section
from finetune_api.locations import DNS_NAME, LOCATION_PATTERN

QUANTITY_OF_BYTES = r"^[1-9][0-9]{0,8}(\.[0-9]{1,3})?(Mi|Gi|Ti|M|G|T)$"
QUANTITY_OF_CORES = r"^([1-9][0-9]{0,5}m|[1-9][0-9]{0,2}(\.[0-9]{1,3})?|0\.[1-9][0-9]{0,2})$"

Location = Annotated[str, Field(pattern=LOCATION_PATTERN, max_length=1024)]
ObjectName = Annotated[str, Field(pattern=f"^{DNS_NAME}$", max_length=253)]
LabelValue = Annotated[str, Field(pattern=f"^{DNS_NAME}$", max_length=63)]
Column = Annotated[int, Field(ge=1)] | Annotated[str, Field(min_length=1, max_length=256)]
Bytes = Annotated[str, Field(pattern=QUANTITY_OF_BYTES)]
Cores = Annotated[int, Field(ge=1)] | Annotated[str, Field(pattern=QUANTITY_OF_CORES)]
Count = Annotated[int, Field(ge=1, le=100_000_000)]
Seconds = Annotated[int, Field(ge=0, le=100_000_000)]
Metric = Literal["accuracy", "f1", "matthews_correlation", "loss"]


class PretrainedModel(Section):
    name: Location
    """A Hugging Face Hub name such as google-bert/bert-base-cased, or a folder: pvc://claim/path on a
    cluster, a path when run locally."""
    revision: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """A branch, tag or commit on the Hub. It is pinned to a commit when the job first starts."""
    trust_remote_code: bool = False
    """Whether to run Python code that comes with the model."""


class Columns(Section):
    text: Column = "text"
    """The text to classify."""
    text_pair: Column | None = None
    """A second text, when a pair is classified."""
    label: Column = "label"
    """The class: a name or a number."""

    rules = (
        Rule(
            "give every column by name, or every column by number for a file without a header",
            # Comparing the two types directly is over the API server's cost limit.
            "(type(self.text) == int) == (type(self.label) == int)"
            " && (!has(self.textPair) || (type(self.textPair) == int) == (type(self.text) == int))",
            lambda self: len({type(column) for column in self.to_json().values()}) == 1,
        ),
    )


class Data(Section):
    train: Location
    """The training rows: a .csv, .tsv, .jsonl or .parquet file. pvc://claim/path on a cluster; a path,
    relative to the manifest, when run locally."""
    validation: Location | None = None
    """The rows that the model is scored on. Without them, a share of the training rows is held out."""
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The share of each class that is held out, chosen by the seed, when there is no validation file."""
    columns: Columns = Columns()
    """Which columns to read: by name, or by number, from 1, in a file without a header."""


class Training(Section):
    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Passes over the training rows. 3 unless maxSteps is set."""
    max_steps: Count | None = None
    """Optimizer steps to take, instead of a number of epochs."""
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] = 32
    """Rows in one optimizer step, over all workers together."""
    micro_batch_size: Count | None = None
    """The most rows that one GPU takes at a time; gradients accumulate until the batch is complete. By
    default a GPU takes its whole share, and halves that whenever it runs out of memory."""
    learning_rate: Annotated[float, Field(gt=0)] = 5e-5
    """AdamW's learning rate at the end of the warm-up."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the learning rate falls after the warm-up."""
    warmup_ratio: Annotated[float, Field(ge=0, le=1)] = 0.06
    """The share of steps over which the learning rate rises from zero."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """AdamW's weight decay. Biases and normalisation weights are exempt."""
    max_grad_norm: Annotated[float, Field(ge=0)] = 1.0
    """The norm that gradients are clipped to. 0 turns clipping off."""
    max_length: Annotated[int, Field(ge=8, le=1_000_000)] | None = None
    """Tokens to keep of each row; longer rows are cut and counted. By default the model's limit, or 512
    if that is less. Rows are never padded to this length."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """The arithmetic of the forward pass; weights stay in fp32. auto is bf16 where the GPU or CPU has
    it, fp16 on older GPUs, and fp32 on other CPUs."""
    validate_every_steps: Count | None = None
    """Steps between validations. By default one epoch. The last step is always validated."""
    best_by: Metric = "accuracy"
    """The validation metric that picks the exported model. The lower loss breaks a tie."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the held-out rows, the order of rows, the new layers' first weights and dropout."""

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
    """The longest that pods may take to start once admitted, and then workers to load the model."""
    stall_seconds: Count = 600
    """An attempt that makes no progress for this long is ended and retried."""


class Spec(Section):
    task: Literal["text-classification"]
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
    """The folder that the job's run folder is made in: pvc://claim/path on a cluster, by default the one
    that the operator was installed with; a path when run locally, by default runs beside the manifest."""
    resume_from: Location | None = None
    """Another run to continue: a FineTuneJob's name, or its run folder. It is only read. Its task, model,
    data and training must be this job's, but for microBatchSize."""
    suspend: bool = False
    """Set it to save and free the quota. Clear it to queue again and continue from the same step."""
    ttl_seconds_after_finished: Seconds | None = None
    """Deletes the FineTuneJob this long after it ends. Its output stays."""
    image: Annotated[str, Field(pattern=r"^\S+$", max_length=512)] | None = None
    """An image built on the workloads image, to use instead of it."""
    secrets: Annotated[list[ObjectName], Field(max_length=16)] | None = None
    """Secrets whose keys become environment variables in the job's pods, such as HF_TOKEN."""

    def recipe(self) -> Json:
        """The settings that decide the result. Only a spec with the same recipe may continue a run."""
        return self.model_dump(
            mode="json",
            include={"task", "model", "data", "training"},
            exclude={"training": {"micro_batch_size"}},
        )
