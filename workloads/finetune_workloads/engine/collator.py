"""Turns encoded rows into micro-batches, and can start on the next step's beside the current one."""

from concurrent.futures import Future, ThreadPoolExecutor

from finetune_workloads.data.order import Chance, Indices
from finetune_workloads.runs.split import Split
from finetune_workloads.tasks import Task
from finetune_workloads.tasks.task import Batch

_Started = dict[tuple[int | None, bytes], Future[Batch]]


class Collator:
    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._seed = task, seed
        self._thread = ThreadPoolExecutor(1, "collator")
        self._current: _Started = {}
        self._next: _Started = {}

    def start(self, split: Split, pieces: list[Indices], epoch: int) -> None:
        """Call it before each step, with the pieces of the step after it."""
        self._current, self._next = self._next, {}
        for rows in pieces:
            self._next[epoch, rows.tobytes()] = self._thread.submit(self._collate, split, rows, epoch)

    def take(self, split: Split, rows: Indices, epoch: int | None) -> Batch:
        started = self._current.pop((epoch, rows.tobytes()), None)
        return started.result() if started else self._collate(split, rows, epoch)

    def _collate(self, split: Split, rows: Indices, epoch: int | None) -> Batch:
        return self._task.collate(split.take(rows), Chance(self._seed, epoch, rows))
