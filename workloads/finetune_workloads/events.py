"""What the driver tells the workers at the start, and what they tell it from then on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Model
from finetune_api.reasons import Reason
from finetune_api.spec import Spec
from finetune_api.status import Progress, SavedCheckpoint
from finetune_workloads.models.files import ModelFiles
from finetune_workloads.runs.checkpoints import Best, Checkpoint
from finetune_workloads.runs.encoded import Encoded
from finetune_workloads.storage import Place


@dataclass(frozen=True)
class Plan:
    spec: Spec
    attempt: int
    run_folder: Place
    model: ModelFiles
    rows_folder: Place
    encoded: Encoded
    checkpoint: Checkpoint | None


class Arrived(Model):
    kind: Literal["arrived"] = "arrived"
    rank: int
    host: str


class Advanced(Model):
    """Also the sign of life: an attempt that sends none has stalled."""

    kind: Literal["advanced"] = "advanced"
    stage: Reason
    progress: Progress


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
    Arrived | Advanced | Saved | Noticed | Trained | Ended | Logged | Whereabouts, Field(discriminator="kind")
]
Notify = Callable[[Event], None]
