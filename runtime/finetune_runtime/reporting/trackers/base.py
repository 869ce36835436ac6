"""What every tracker does, and how it learns which run is this one."""

from dataclasses import dataclass
from typing import Literal, Protocol

from finetune_api.base import Json
from finetune_runtime.run_folder.metrics import MetricPoint

State = Literal["running", "interrupted", "finished", "failed"]


@dataclass(frozen=True)
class RunInfo:
    key: str
    """The same in every attempt."""
    name: str
    group: str | None
    """A trial's sweep."""
    settings: Json


class Tracker(Protocol):
    def record(self, points: list[MetricPoint], state: State) -> None:
        """Gets all points from step 0, so a call makes up for those that failed, in any attempt."""
