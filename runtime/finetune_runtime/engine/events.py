"""What the workers tell the driver."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import ApiModel
from finetune_api.reasons import Reason
from finetune_api.status import Execution, Progress, SavedCheckpoint
from finetune_runtime.run_folder.checkpoints import Best, Validation
from finetune_runtime.run_folder.metrics import MetricPoint


class WorkerStarted(ApiModel):
    kind: Literal["worker_started"] = "worker_started"
    rank: int
    host: str


class PathCheckStarted(ApiModel):
    """A fast path is being checked. There is nothing to save until the next `ProgressUpdate`."""

    kind: Literal["path_check"] = "path_check"
    path: str


class PathChosen(ApiModel):
    kind: Literal["path_chosen"] = "path_chosen"
    execution: Execution


class Heartbeat(ApiModel):
    """A worker is moving files, between two progress updates."""

    kind: Literal["heartbeat"] = "heartbeat"
    silent_seconds: float = 0
    """Added to the limit, for one long call that can give no sign."""


class ProgressUpdate(ApiModel):
    """Also a sign of life."""

    kind: Literal["progress"] = "progress"
    stage: Reason
    progress: Progress


class MetricsLogged(ApiModel):
    """More of the history. An attempt's first begins at step 0."""

    kind: Literal["metrics"] = "metrics"
    points: list[MetricPoint]
    best: Validation | None


class ValidationFinished(ApiModel):
    """Rank 0 waits for the driver's answer."""

    kind: Literal["validated"] = "validated"
    validation: Validation


class CheckpointSaved(ApiModel):
    kind: Literal["saved"] = "saved"
    checkpoint: SavedCheckpoint


class StopSignalled(ApiModel):
    """A worker's pod is being evicted."""

    kind: Literal["stop_signalled"] = "stop_signalled"


class TrainResult(ApiModel):
    kind: Literal["result"] = "result"
    steps: int
    stopped_early: bool
    best: Best
    execution: Execution
    dtype: str | None = None
    """Of the export."""


class AttemptEnded(ApiModel):
    """The attempt is over without a model."""

    kind: Literal["ended"] = "ended"
    reason: Reason
    message: str


class LogMessage(ApiModel):
    kind: Literal["logged"] = "logged"
    logger: str
    level: int
    text: str


class StackDump(ApiModel):
    """A rank's answer when the driver asks why nothing happens."""

    kind: Literal["stack_dump"] = "stack_dump"
    rank: int
    collectives: int
    """How many collectives the rank has entered. Those with fewer than the others are being waited for."""
    stack: str


Event = Annotated[
    WorkerStarted
    | PathCheckStarted
    | PathChosen
    | Heartbeat
    | ProgressUpdate
    | MetricsLogged
    | ValidationFinished
    | CheckpointSaved
    | StopSignalled
    | TrainResult
    | AttemptEnded
    | LogMessage
    | StackDump,
    Field(discriminator="kind"),
]
Notify = Callable[[Event], None]
