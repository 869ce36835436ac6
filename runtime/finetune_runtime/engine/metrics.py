"""Turns the losses into the points of a run's history."""

from collections.abc import Callable
from math import ceil

from torch import Tensor

from finetune_runtime.run_folder.checkpoints import Validation
from finetune_runtime.run_folder.metrics import MAX_POINTS, MetricPoint


class MetricsBuffer:
    """It follows from what a checkpoint holds, so a resume neither repeats nor loses a point."""

    def __init__(self, losses: Tensor, learning_rate: Callable[[int], float]) -> None:
        """`losses` has a place for every step of the job. A long job's are averaged over equal windows."""
        self._losses, self._learning_rate = losses, learning_rate
        self._window = ceil(len(losses) / MAX_POINTS)
        self._step = self._validations = 0
        self.points: list[MetricPoint] = []

    def extend(self, step: int, validations: list[Validation], is_last: bool) -> list[MetricPoint]:
        """Returns the new points."""
        end = step if is_last else max(self._step, step - step % self._window)
        losses, news = self._losses[self._step : end], []
        for window in losses.split(self._window) if len(losses) else ():
            self._step += len(window)
            rate = self._learning_rate(self._step - 1)
            news.append(MetricPoint(step=self._step, loss=window.mean().item(), learning_rate=rate))
        news += [
            MetricPoint(step=done.step, validation=done.metrics) for done in validations[self._validations :]
        ]
        self._validations = len(validations)
        news.sort(key=lambda point: point.step)
        self.points += news
        return news
