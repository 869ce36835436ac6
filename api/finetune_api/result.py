"""result.json, which a job writes last and the SDK returns. docs/run-folder.md explains its fields."""

from typing import Literal

from finetune_api.base import ApiModel, Json
from finetune_api.status import Execution

FORMAT_VERSION = 2
"""The latest that can be read. Only a checkpoint that holds a tensor in pieces says 2."""

RowCounts = dict[str, int]
"""By the name of the split."""


class Record(ApiModel):
    """A JSON file of the run folder."""

    format_version: int = 1


class Trial(ApiModel):
    number: int
    settings: Json
    state: Literal["unfinished", "completed", "stopped", "failed"] = "unfinished"
    steps: int = 0
    best_step: int | None = None
    metrics: dict[str, float] | None = None
    error: str | None = None

    @property
    def has_model(self) -> bool:
        return self.state in ("completed", "stopped")


class Result(Record):
    """A script's has only the first three."""

    steps: int
    resumed_from_step: int
    metrics: dict[str, float]
    stopped_early: bool | None = None
    best_step: int | None = None
    rows: RowCounts | None = None
    truncated: RowCounts | None = None
    skipped: RowCounts | None = None
    ignored_files: int | None = None
    cautions: list[str] | None = None
    labels: list[str] | None = None
    execution: Execution | None = None
    dtype: str | None = None
    published: str | None = None
    best_trial: int | None = None
    trials: list[Trial] | None = None
