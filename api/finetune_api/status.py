"""What the operator says about a job. The docstrings are what `kubectl explain` shows."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import ApiModel, Json
from finetune_api.reasons import MAX_MESSAGE_LENGTH

ATTEMPTS_SHOWN = 10
CAUTIONS_SHOWN = 16
CURVE_POINTS = 40

Message = Annotated[str, Field(max_length=MAX_MESSAGE_LENGTH)]
Cautions = Annotated[list[Message], Field(max_length=CAUTIONS_SHOWN)]
# Plain text, not the enum, so that a status written by a newer operator still opens.
ReasonName = Annotated[str, Field(max_length=64)]


class Phase(StrEnum):
    QUEUED = "Queued"
    STARTING = "Starting"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Condition(ApiModel):
    type: str
    """Admitted, Running, Suspended, Succeeded, Failed or Checked."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: ReasonName
    """Why it last changed, in one word."""
    message: Message = ""
    """Why it last changed, in a sentence."""
    last_transition_time: datetime
    """When it last changed."""
    observed_generation: int | None = None
    """The generation of the spec that it describes."""


class Progress(ApiModel):
    step: int
    """Optimizer steps taken, in a sweep by all trials."""
    total_steps: int | None = None
    """Optimizer steps in the whole job, unless a script does not say."""
    epoch: float | None = None
    """Passes over the training rows so far."""
    loss: float | None = None
    """The mean training loss of the last 20 steps."""
    curve: Annotated[list[float], Field(max_length=CURVE_POINTS)] | None = None
    """The training loss so far, in up to 40 equal stretches."""
    seconds_left: int | None = None
    """An estimate, from this attempt's pace."""
    micro_batch_size: int | None = None
    """Set when a GPU ran out of memory: the rows that each now takes at a time."""
    summary: Annotated[str, Field(max_length=64)] = ""
    """The step and the total, as `kubectl get` shows them."""


class Scaling(ApiModel):
    processes: int
    """Those that train together."""
    network_share: float
    """The share of a step that they spend waiting for each other's gradients."""
    speedup: float
    """An estimate of their speed over that of one process, from the time that each spends computing."""


class MemorySettings(ApiModel):
    sharded: bool = False
    """Whether the weights, gradients and optimizer are divided among the processes."""
    recomputed_layers: int = 0
    """How many layers compute their activations again in the backward pass."""
    max_tokens: int | None = None
    """The most tokens, with padding, that a GPU takes at a time."""

    @property
    def summary(self) -> str:
        parts = ["sharded"] * self.sharded
        parts += [f"{self.recomputed_layers} layers recomputed"] * bool(self.recomputed_layers)
        parts += [f"up to {self.max_tokens:,} tokens at a time"] if self.max_tokens else []
        return ", ".join(parts)


class Execution(ApiModel):
    path: Annotated[str, Field(max_length=64)]
    """How the model runs: plain, unpadded, graphs or compiled."""
    reason: Message | None = None
    """Why it is on no higher path."""
    speedup: float | None = None
    """The speed of its forward and backward passes over the plain path's, as measured in this job."""
    memory: MemorySettings | None = None
    """How the job keeps within its GPUs' memory."""
    scaling: Scaling | None = None
    """What more than one process gains, as measured on the attempt's first steps."""

    @property
    def summary(self) -> str:
        gain = f", {self.speedup:.1f} times as fast as the plain one" if self.speedup else ""
        return f"Training on the {self.path} path{gain}. {self.reason or ''}".strip()

    @property
    def caution(self) -> str | None:
        scaling = self.scaling
        if scaling is None or (scaling.network_share < 0.5 and scaling.speedup >= 1):
            return None
        return (
            f"The {scaling.processes} processes spend {scaling.network_share:.0%} of a step exchanging"
            f" gradients, and are about {scaling.speedup:.1f} times as fast as one would be."
            " Use fewer workers, more GPUs in each, a larger batchSize, or lora."
        )


class BestTrial(ApiModel):
    number: int
    """From 1."""
    settings: Json
    """Its values of the swept settings."""
    metrics: dict[str, float]
    """Its best validation."""


class Trials(ApiModel):
    total: int
    """Trials in the sweep."""
    running: int = 0
    """Those that are training now."""
    done: int = 0
    """Those that have ended with a model."""
    stopped: int = 0
    """How many of those that are done were stopped by ASHA."""
    failed: int = 0
    """Those that have ended without a model."""
    best: BestTrial | None = None
    """The best so far, whether it is done or not."""


class SavedCheckpoint(ApiModel):
    step: int
    """The step that the job would continue from."""
    time: datetime
    """When it was saved."""
    interval_seconds: int | None = None
    """The seconds of training until the next save."""


class Attempt(ApiModel):
    number: int
    """1 for the job's first start."""
    host: Annotated[str, Field(max_length=253)]
    """The head pod, or the machine."""
    start_time: datetime
    """When it began."""
    end_time: datetime | None = None
    """When it ended, or was last heard of if it was lost."""
    first_step: int | None = None
    """The step that it continued from."""
    last_step: int | None = None
    """The last step that it is known to have taken."""
    reason: ReasonName
    """What it is doing, or how it ended."""
    message: Message = ""
    """The cause of its end."""


class Usage(ApiModel):
    seconds: int = 0
    """How long the job has held quota, over all its admissions."""
    gpu_seconds: int = 0
    """That time, multiplied by its GPUs."""
    accelerator: str | None = None
    """The type of GPU of its last admission."""
    seconds_without_nodes: int = 0
    """The part of that time in which its pods waited for nodes."""
    start_seconds: int = 0
    """What its current start has spent of limits.startSeconds."""
    counted_time: datetime | None = None
    """While the job holds quota, the moment up to which these figures count."""
    workload_uid: str | None = None
    """Kueue's Workload, of which a job can have several in turn."""
    workload_seconds: int = 0
    """The part of the time that was counted for that Workload."""

    @property
    def running_seconds(self) -> int:
        """What limits.runningSeconds bounds."""
        return self.seconds - self.seconds_without_nodes


class Status(ApiModel):
    phase: Phase | None = None
    """Queued, Starting, Running, Suspended, Succeeded or Failed. The last two are final."""
    reason: ReasonName | None = None
    """Why the job is in this phase, in one word."""
    message: Message | None = None
    """Why the job is in this phase, and what to do about it."""
    phase_time: datetime | None = None
    """When the job entered this phase."""
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    conditions: list[Condition] = []
    """Standard conditions, for `kubectl wait`."""
    queue: str | None = None
    """The LocalQueue that the job is in."""
    queue_position: int | None = None
    """1 for the next in line in the ClusterQueue. Shown for the first 100."""
    progress: Progress | None = None
    """How far training has come."""
    execution: Execution | None = None
    """The path that the model trains on, and why."""
    trials: Trials | None = None
    """Where a sweep stands."""
    checkpoint: SavedCheckpoint | None = None
    """The last whole checkpoint."""
    preemptions: int = 0
    """How often the job was evicted: by Kueue, a node drain or a spot reclaim."""
    drains: int = 0
    """How many of the preemptions came from a node, not from Kueue."""
    last_drain_time: datetime | None = None
    """When the last of those happened."""
    suspensions: int = 0
    """How often spec.suspend stopped the job while it held quota."""
    retries: int = 0
    """How often the job restarted after a fault."""
    steps_repeated: int = 0
    """Steps taken again because they were not saved."""
    requeues: int = 0
    """How often the job has given its quota back to wait out a stock-out or an outage, since it last
    trained."""
    requeue_time: datetime | None = None
    """When that wait ends, and the job is queued again."""
    usage: Usage | None = None
    """The quota that the job has held."""
    attempts: Annotated[list[Attempt], Field(max_length=ATTEMPTS_SHOWN)] = []
    """The last 10 attempts, oldest first."""
    metrics: dict[str, float] | None = None
    """The exported model's scores on the validation rows."""
    cautions: Cautions | None = None
    """What was cut or left out of the data, and why those scores may mislead."""
    model: str | None = None
    """The folder of the exported model."""
    run_folder: str | None = None
    """The folder of the job's checkpoints, log and result."""
    resumed_folder: str | None = None
    """The run folder of the job that spec.resumeFrom names."""
    log: str | None = None
    """The file with the full log of all attempts."""
    ray_job: str | None = None
    """The name of the RayJob that runs the job."""

    @property
    def finished(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED)
