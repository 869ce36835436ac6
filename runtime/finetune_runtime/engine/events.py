"""What the driver tells the workers at the start, and what they tell it from then on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Model
from finetune_api.reasons import Reason
from finetune_api.spec import BuiltInSpec
from finetune_api.status import Execution, Progress, SavedCheckpoint
from finetune_runtime.models.files import ModelFiles
from finetune_runtime.run_folder.checkpoints import Best, Checkpoint, Checkpoints, Validation
from finetune_runtime.run_folder.dataset import Encoded
from finetune_runtime.run_folder.execution import Verdicts
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.metrics import Point
from finetune_runtime.storage import Place


@dataclass(frozen=True)
class Plan:
    spec: BuiltInSpec
    attempt: int
    run_folder: Place
    model: ModelFiles
    rows_folder: Place
    encoded: Encoded
    checkpoint: Checkpoint | None
    trial: int | None = None
    judged: bool = False
    """Whether to ask the driver after each validation if training may go on."""
    exports: bool = True
    verdicts: Verdicts = field(default_factory=Verdicts)
    cache_key: str | None = None

    @property
    def verdicts_file(self) -> Place:
        return RunFolder(self.run_folder).verdicts(self.trial)

    @property
    def compile_cache(self) -> Place:
        return RunFolder(self.run_folder).compile_cache(self.trial)

    @property
    def checkpoints(self) -> Checkpoints:
        return RunFolder(self.run_folder).checkpoints(self.encoded.fingerprint, self.trial)


class Arrived(Model):
    kind: Literal["arrived"] = "arrived"
    rank: int
    host: str


class Trying(Model):
    """A fast path is being checked. There is nothing to save until the next `Advanced`."""

    kind: Literal["trying"] = "trying"
    path: str


class Chosen(Model):
    kind: Literal["chosen"] = "chosen"
    execution: Execution


class Advanced(Model):
    """Also the sign of life: an attempt that sends none has stalled."""

    kind: Literal["advanced"] = "advanced"
    stage: Reason
    progress: Progress


class Measured(Model):
    """More of the history. An attempt's first begins at step 0."""

    kind: Literal["measured"] = "measured"
    points: list[Point]
    best: Validation | None


class Validated(Model):
    """The leader waits for the driver's answer."""

    kind: Literal["validated"] = "validated"
    validation: Validation


class Saved(Model):
    kind: Literal["saved"] = "saved"
    checkpoint: SavedCheckpoint


class Noticed(Model):
    """A worker's pod is being evicted."""

    kind: Literal["noticed"] = "noticed"


class Trained(Model):
    kind: Literal["trained"] = "trained"
    steps: int
    stopped_early: bool
    best: Best
    execution: Execution


class Ended(Model):
    """The attempt is over without a model."""

    kind: Literal["ended"] = "ended"
    reason: Reason
    message: str


class Logged(Model):
    kind: Literal["logged"] = "logged"
    logger: str
    level: int
    text: str


class Whereabouts(Model):
    """A rank's answer when the driver asks why nothing happens."""

    kind: Literal["whereabouts"] = "whereabouts"
    rank: int
    meetings: int
    """How many collectives the rank has entered. Those with fewer than the others are being waited for."""
    stack: str


Event = Annotated[
    Arrived
    | Trying
    | Chosen
    | Advanced
    | Measured
    | Validated
    | Saved
    | Noticed
    | Trained
    | Ended
    | Logged
    | Whereabouts,
    Field(discriminator="kind"),
]
Notify = Callable[[Event], None]
