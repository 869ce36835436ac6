"""Everything that is known of one job at one moment, and what may be decided about it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from finetune_api.base import Json
from finetune_api.job import FineTuneJob
from finetune_api.protocol import JobConfig, ProgressReport
from finetune_api.reasons import Reason
from finetune_api.status import Phase
from finetune_operator.kinds import Kind
from finetune_operator.render.pod import job_config_for
from finetune_operator.settings import Settings


@dataclass(frozen=True)
class Observed:
    job: FineTuneJob
    now: datetime
    settings: Settings
    rayjob: Json | None = None
    workload: Json | None = None
    pods: list[Json] = field(default_factory=list)
    inspector: Json | None = None
    files_pod: Json | None = None
    report: ProgressReport | None = None
    position: int | None = None
    verdict: Json | None = None
    """The QuotaReserved condition of its Workload or, where Kueue skipped that, of an equal job's."""
    preemptor: str | None = None
    """The job that took its place, if that is of the same namespace."""
    flavor_accelerator: str | None = None
    """The type of GPU of the flavor that it is admitted on, or else that flavor's name."""
    check_controllers: dict[str, str] = field(default_factory=dict)
    """Who answers each of its Workload's admission checks."""
    has_helper_queue: bool = False
    claims: dict[str, Json | None] = field(default_factory=dict)
    """Looked up only before a RayJob or a files pod is made. None for a claim that does not exist."""
    resume_from: str | None = None
    """The run folder of the job that spec.resumeFrom names."""
    refusal: str | None = None
    """What the API server said, if it refused the last object made for this job."""
    priority_exists: bool = True
    kuberay_installed: bool = True
    kueue_installed: bool = True
    last_taken: tuple[str, str] | None = None
    """Of all RayJobs that have a Workload, when the youngest was created, and when its Workload was."""
    room_for_inspector: bool = True
    room_for_files_pod: bool = True

    @property
    def rayjob_status(self) -> Json:
        return nested_get(self.rayjob, "status") or {}

    @property
    def workload_status(self) -> Json:
        return nested_get(self.workload, "status") or {}

    def job_config(self) -> JobConfig:
        return job_config_for(self.job, self.settings, self.resume_from)

    def seconds_since(self, moment: datetime | str | None) -> float:
        if moment is None:
            return 0
        return (
            self.now - (datetime.fromisoformat(moment) if isinstance(moment, str) else moment)
        ).total_seconds()

    def seconds_in(self, phase: Phase) -> float:
        return self.seconds_since(self.job.status.phase_time) if self.job.status.phase == phase else 0


@dataclass(frozen=True)
class Create:
    kind: Kind
    body: Json


@dataclass(frozen=True)
class Patch:
    kind: Kind
    target: Json
    changes: Json


@dataclass(frozen=True)
class Delete:
    kind: Kind
    target: Json


Action = Create | Patch | Delete


@dataclass(frozen=True)
class PhaseResult:
    phase: Phase
    reason: Reason | str
    message: str
    actions: tuple[Action, ...] = ()
    recheck_seconds: float | None = None
    """Set when time alone, or something that is not watched, may change the result."""
    throttled: bool = False
    """Whether it would start an inspector, if there were not too many."""
    requeue_time: datetime | None = None
    """Set while the job stays out of the queue."""


def nested_get(value: Any, *path: str) -> Any:
    """The value at a path in an object, or None if any part is absent."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def condition(status: Json | None, kind: str) -> Json:
    return next((found for found in nested_get(status, "conditions") or [] if found["type"] == kind), {})


def is_true(status: Json | None, kind: str) -> bool:
    return condition(status, kind).get("status") == "True"


def is_leaving(item: Json | None) -> bool:
    return bool(nested_get(item, "metadata", "deletionTimestamp"))


def delete(kind: Kind, target: Json | None) -> tuple[Action, ...]:
    """No action for what is gone or going."""
    return (Delete(kind, target),) if target and not is_leaving(target) else ()
