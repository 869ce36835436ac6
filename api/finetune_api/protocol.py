"""What passes between the operator and a job's pods: its config one way, progress reports the other."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from finetune_api.base import ApiModel
from finetune_api.reasons import Reason
from finetune_api.spec import Spec
from finetune_api.status import (
    ATTEMPTS_SHOWN,
    Attempt,
    Cautions,
    Execution,
    Message,
    Progress,
    ReasonName,
    SavedCheckpoint,
    Trials,
)

JOB_CONFIG_VARIABLE = "FINETUNE_JOB_CONFIG"
REPORT_TOKEN_FILE = "/var/run/finetune/token"

# The preStop hook creates the stop file, then waits until no process has a lock on the busy file.
SIGNAL_FOLDER = "/var/run/finetune-signal"
STOP_FILE = "stop"
BUSY_FILE = "busy"
# A link to the container's standard output, which a Ray job's own does not reach.
POD_LOG = f"{SIGNAL_FOLDER}/log"

SCRIPT_FOLDER = "/var/run/finetune-script"
"""What the driver's sidecar shares with the container that runs a user's script."""
FILES_PORT = 8090
"""Where a pod serves its job's run folder, on loopback, so that only a port-forward reaches it."""

RAY_OUT_OF_MEMORY = "running low on memory"
"""In the error of whatever Ray's memory monitor kills."""

MODEL_FOLDER = "model"
UPLOADS_FOLDER = "uploads"
LOG_FILE = "log.txt"
RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
ADAPTED_CONFIG_FILE = "adapted_config.json"
"""Beside an adapter: the config that its base must be loaded with, which has its classes."""
USAGE_KEY = "finetune"
"""In a model card's metadata: the form of the inputs that it was trained on."""


class JobConfig(ApiModel):
    name: str
    created: datetime | None = None
    spec: Spec
    run_folder: str
    resume_from: str | None = None
    """The run folder that spec.resumeFrom stands for."""
    cache_key: str | None = None
    """Signs the job's compiled code. Only who may read the job's namespace can know it."""
    report_url: str
    report_seconds: float


class Outcome(ApiModel):
    """The end of a RayJob. It ends the job too, unless the operator takes it for an outage."""

    reason: ReasonName
    message: Message
    metrics: dict[str, float] | None = None
    cautions: Cautions | None = None
    has_model: bool = False

    @property
    def succeeded(self) -> bool:
        return self.reason == Reason.COMPLETED


class ProgressReport(ApiModel):
    """All that is known of a run, so that any one report makes up for those that were lost."""

    attempts: Annotated[list[Attempt], Field(max_length=ATTEMPTS_SHOWN)] = []
    stops: int = 0
    retries: int = 0
    steps_repeated: int = 0
    progress: Progress | None = None
    execution: Execution | None = None
    trials: Trials | None = None
    checkpoint: SavedCheckpoint | None = None
    outcome: Outcome | None = None
