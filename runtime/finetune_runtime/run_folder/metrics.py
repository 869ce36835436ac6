"""metrics.jsonl: a run's losses and validations."""

from contextlib import suppress
from itertools import pairwise
from statistics import fmean

from pydantic import ValidationError

from finetune_api.base import ApiModel
from finetune_api.status import CURVE_POINTS
from finetune_runtime.storage import StoragePath

MAX_POINTS = 1000
"""Of the training loss."""


class MetricPoint(ApiModel):
    step: int
    loss: float | None = None
    learning_rate: float | None = None
    validation: dict[str, float] | None = None

    def scalars(self) -> dict[str, float]:
        """By the names that trackers show."""
        named = {"train/loss": self.loss, "train/learning_rate": self.learning_rate}
        named |= {f"validation/{name}": value for name, value in (self.validation or {}).items()}
        return {name: value for name, value in named.items() if value is not None}


def write_history(file: StoragePath, points: list[MetricPoint]) -> None:
    file.write("".join(point.model_dump_json(exclude_none=True) + "\n" for point in points).encode())


def read_history(file: StoragePath) -> list[MetricPoint]:
    """As far as it is whole."""
    points = []
    with suppress(FileNotFoundError, ValidationError):
        for line in file.read().splitlines():
            points.append(MetricPoint.model_validate_json(line))
    return points


def curve_of(points: list[MetricPoint]) -> list[float] | None:
    losses = [point.loss for point in points if point.loss is not None]
    if not (count := min(CURVE_POINTS, len(losses))):
        return None
    edges = (len(losses) * part // count for part in range(count + 1))
    return [float(f"{fmean(losses[start:end]):.4g}") for start, end in pairwise(edges)]
