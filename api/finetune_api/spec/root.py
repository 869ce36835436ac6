"""The spec as a whole, and the rules across its sections."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from finetune_api.base import Json, Rule, Section
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.columns import COLUMNS, has
from finetune_api.spec.custom import Custom
from finetune_api.spec.fields import HUB_NAME, Count, Location, Name, ObjectName, Seconds
from finetune_api.spec.recipe import Data, Metric, PretrainedModel, TaskName, Training
from finetune_api.spec.scheduling import Compute, Queue
from finetune_api.spec.sweep import Sweep
from finetune_api.tasks import TASKS, Column, Direction, TaskInfo

SAVE_SECONDS = 300
"""Between saves, unless the job or its measurements say otherwise."""
WEB_ADDRESS = r"^https?://[^\s/@]+(/\S*)?$"


class Checkpointing(Section):
    every_seconds: Seconds | None = None
    """Seconds of training between saves; 0 turns these off. By default 300, or what the time of a save calls
    for. A job also saves when it is evicted and whenever validation finds a new best model."""
    every_steps: Count | None = None
    """Steps between saves, besides those by time."""
    keep: Annotated[int, Field(ge=1, le=1000)] = 2
    """How many of the latest checkpoints to keep. The best one is kept as well."""
    grace_seconds: Annotated[int, Field(ge=1, le=3600)] = 300
    """The longest that an evicted job may take to save. Its pods go as soon as the save is whole."""


class Limits(Section):
    retries: Annotated[int, Field(ge=0, le=100)] = 5
    """How often to restart from the last checkpoint after a lost pod, a hang or another passing fault.
    Preemption, and an outage of the Hub or of credentials, spend none of these."""
    running_seconds: Count | None = None
    """The job saves and fails once it has held quota for this long, over all attempts. The wait for nodes
    does not count."""
    start_seconds: Count = 1800
    """The longest that pods may take to start once they have nodes, and that workers may show no
    progress while they load or export the model."""
    stall_seconds: Count = 600
    """An attempt that makes no progress for this long is ended and retried. Preparing the data, and any
    other use of storage by the driver, gets at least 30 seconds."""


class Export(Section):
    dtype: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """Of the weights in model/. auto is the pretrained files' own if the validation score holds in it, and
    otherwise fp32."""


class Publish(Section):
    repo: Annotated[str, Field(pattern=HUB_NAME, max_length=200)]
    """The model repository, as owner/name. It is made if it does not exist."""
    private: bool = True
    """Whether the repository must be private. One that is public already is then refused."""


class Mlflow(Section):
    uri: Annotated[str, Field(pattern=WEB_ADDRESS, max_length=1024)]
    """The tracking server. Put MLFLOW_TRACKING_TOKEN, or a user name and password, in a Secret."""
    experiment: Name = "finetune"
    """It is made if it does not exist."""


class Wandb(Section):
    project: Name
    """The project. Put WANDB_API_KEY in a Secret."""
    entity: Name | None = None
    """The team. By default the key's own."""


class Tracking(Section):
    mlflow: Mlflow | None = None
    """Logs to an MLflow server."""
    wandb: Wandb | None = None
    """Logs to Weights & Biases."""


def _only_for(tasks: list[str], what: str, cel: str, is_set: Callable[["Spec"], object]) -> Rule:
    return Rule(
        f"{what} is only for {', '.join(tasks)}",
        f"!({cel}) || self.task in {tasks}",
        lambda self: not is_set(self) or self.task in tasks,
    )


def _column_rule(column: Column) -> Rule:
    return _only_for(
        [task.name for task in TASKS.values() if column.name in task.columns],
        f"data.columns.{column.name}",
        f"has(self.data) && {has(column, 'self.data.columns')}",
        lambda self: self.data and column.name in self.data.columns.to_json(),
    )


def _metric_rule(task: TaskInfo) -> Rule:
    known = list(task.directions)
    return Rule(
        f"training.bestBy and sweep.metric must be one of {', '.join(known)} for {task.name}",
        f"self.task != '{task.name}' || ((!has(self.training.bestBy) || self.training.bestBy in {known})"
        f" && (!has(self.sweep) || !has(self.sweep.metric) || self.sweep.metric in {known}))",
        lambda self: (
            self.task != task.name
            or {self.training.best_by, self.sweep and self.sweep.metric} <= {None, *known}
        ),
    )


def _built_in_rule(name: str) -> Rule:
    return Rule(
        f"{name} is not for task custom",
        f"self.task != 'custom' || !has(self.{name})",
        lambda self: self.task != "custom" or getattr(self, name) is None,
    )


_QUANTIZED = "has(self.model) && has(self.model.lora) && self.model.lora.quantize"
_TEXT_TASKS = [task.name for task in TASKS.values() if task.has_tokenizer]


class Spec(Section):
    task: TaskName
    """What the model learns to do, or custom for a script of your own."""
    model: PretrainedModel | None = None
    """The model to start from. Required, but not for task custom."""
    data: Data | None = None
    """The rows to learn from. Required, but not for task custom."""
    training: Training = Training()
    """The optimizer and its schedule."""
    sweep: Sweep | None = None
    """Trains several times with other settings, and keeps the best model."""
    custom: Custom | None = None
    """The script of task custom."""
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
    export: Export | None = None
    """How the model is written."""
    publish: Publish | None = None
    """Also uploads the model to the Hugging Face Hub. It needs an HF_TOKEN that may write."""
    tracking: Tracking | None = None
    """Trackers that get the settings, losses and metrics. TensorBoard files are always written."""
    resume_from: Location | None = None
    """Another run to continue: a FineTuneJob's name, or its run folder. It is only read. Its task, model,
    data and training must be this job's, but for microBatchSize, gradientCheckpointing, sharded and
    optimize."""
    suspend: bool = False
    """Set it to save and free the quota. Clear it to queue again and continue from the same step."""
    ttl_seconds_after_finished: Seconds | None = None
    """Deletes the FineTuneJob this long after it ends. Its output stays."""
    image: Annotated[str, Field(pattern=r"^\S+$", max_length=512)] | None = None
    """An image built on the workloads image, to use instead of it. For task custom, any image with Ray."""
    image_pull_secrets: Annotated[list[ObjectName], Field(max_length=16)] | None = None
    """Secrets to pull the image with, besides those that the operator was installed with."""
    service_account: ObjectName | None = None
    """The pods' identity, as for Workload Identity. By default the one that the operator was installed
    with."""
    pod_template: Json | None = None
    """Merged into the training pods' template: labels, annotations, affinity, volumes and the like. The
    container's name is ray. Nothing that reaches the node is allowed."""
    secrets: Annotated[list[ObjectName], Field(max_length=16)] | None = None
    """Secrets whose keys become environment variables in the job's pods, such as HF_TOKEN."""

    rules = (
        Rule(
            "model and data are required",
            "self.task == 'custom' || (has(self.model) && has(self.data))",
            lambda self: self.task == "custom" or bool(self.model and self.data),
        ),
        Rule(
            "custom goes with task custom; set both, or neither",
            "(self.task == 'custom') == has(self.custom)",
            lambda self: (self.task == "custom") == bool(self.custom),
        ),
        *map(_built_in_rule, ("model", "data", "sweep", "export", "publish", "tracking")),
        *map(_column_rule, COLUMNS.values()),
        *map(_metric_rule, TASKS.values()),
        _only_for(
            [task.name for task in TASKS.values() if task.trains_from_scratch],
            "model.fromScratch",
            "has(self.model) && self.model.fromScratch",
            lambda self: self.model and self.model.from_scratch,
        ),
        _only_for(
            [task.name for task in TASKS.values() if task.uses_chat_template],
            "data.asChat",
            "has(self.data) && has(self.data.asChat) && self.data.asChat",
            lambda self: self.data and self.data.as_chat,
        ),
        _only_for(
            _TEXT_TASKS,
            "model.tokenizer",
            "has(self.model) && has(self.model.tokenizer)",
            lambda self: self.model and self.model.tokenizer,
        ),
        _only_for(
            _TEXT_TASKS,
            "model.lora.quantize",
            _QUANTIZED,
            lambda self: self.quantized,
        ),
        Rule(
            "4-bit weights cannot be sharded; set model.lora.quantize or training.sharded, not both",
            f"!({_QUANTIZED} && has(self.training.sharded) && self.training.sharded)",
            lambda self: not (self.quantized and self.training.sharded),
        ),
    )

    @property
    def quantized(self) -> bool:
        return bool(self.model and self.model.lora and self.model.lora.quantize)

    @property
    def inputs(self) -> dict[str, str]:
        """The locations that the job reads, by their fields."""
        model, data, custom = self.model, self.data, self.custom
        found = {"model.name": model.name, "model.tokenizer": model.tokenizer} if model else {}
        for locations in data.splits.values() if data else ():
            found |= locations
        found |= {"custom.source": custom.source} if custom else {}
        return {field: location for field, location in found.items() if location}

    def built_in(self) -> "BuiltInSpec":
        return BuiltInSpec(**dict(self))

    def check_consistency(self) -> None:
        """What the API server's rules cannot say."""
        stored_by_first_release = Training(gradient_checkpointing=False, sharded=False)
        if self.custom and self.training not in (Training(), stored_by_first_release):
            problem = "is not for task custom. Give the script its settings in custom.args."
            raise JobError(Reason.INVALID_SPEC, f"spec.training: {problem}")
        if self.sweep:
            self.built_in().trials()


class BuiltInSpec(Spec):
    """The spec of any task but custom."""

    model: PretrainedModel
    data: Data

    @property
    def task_info(self) -> TaskInfo:
        return TASKS[self.task]

    @property
    def learning_rate(self) -> float:
        return self.training.learning_rate or (3e-4 if self.model.lora or self.model.from_scratch else 5e-5)

    @property
    def best_by(self) -> Metric:
        ranks_trials = self.sweep.metric if self.sweep else None
        return self.training.best_by or ranks_trials or self.task_info.best_by

    def merit(
        self, metrics: dict[str, float], by: str | None = None, direction: Direction | None = None
    ) -> tuple[float, float]:
        """The better of two models has the greater one. The lower loss breaks a tie."""
        by = by or self.best_by
        sign = 1 if (direction or self.task_info.directions[by]) == "maximize" else -1
        return sign * metrics[by], -metrics["loss"]

    def recipe(self, with_defaults: bool = True) -> Json:
        """The settings that decide the result. Only a spec with the same recipe may continue a run."""
        return self.model_dump(
            mode="json",
            exclude_defaults=not with_defaults,
            include={"task", "model", "data", "training", "sweep"},
            exclude={
                "training": {"micro_batch_size", "gradient_checkpointing", "sharded", "optimize"},
                "sweep": {"parallel", "retries"},
            },
        )

    def trials_at_once(self, processes: int) -> int:
        if not self.sweep:
            return 1
        wanted = self.sweep.parallel or (1 if self.training.sharded else processes)
        return min(wanted, processes, len(self.trials()))

    def trials(self) -> list[tuple[Json, "BuiltInSpec"]]:
        """Each trial's settings, and the spec that they make."""
        drawn = self.sweep.trials(self.training.seed) if self.sweep else []
        return [(settings, self._with(settings)) for settings in drawn]

    def _with(self, settings: Json) -> "BuiltInSpec":
        spec = self.to_json()
        del spec["sweep"]
        spec["training"]["bestBy"] = self.best_by
        for setting, value in settings.items():
            section, _, name = setting.rpartition(".")
            (spec["training"] if section == "training" else spec["model"].setdefault("lora", {}))[name] = (
                value
            )
        try:
            return BuiltInSpec.model_validate(spec)
        except ValidationError as invalid:
            problem = invalid.errors()[0]["msg"].removeprefix("Value error, ")
            raise JobError(Reason.INVALID_SPEC, f"spec.sweep: with {settings}: {problem}") from None
