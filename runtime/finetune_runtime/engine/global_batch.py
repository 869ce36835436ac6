"""A step's forward and backward passes, as a task may direct them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from finetune_runtime.engine.devices import seed_dropout
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.paths.plain import ExecutionPath
from finetune_runtime.tasks.base import Batch, Task


class _AnotherRankFailed(Exception):
    pass


class GlobalBatch:
    """The engine's side of `tasks.base.Step`. It holds this rank's micro-batches."""

    def __init__(
        self,
        micro_batches: list[Batch],
        path: ExecutionPath,
        group: DistContext,
        seed: int,
        gives_up: Callable[[], bool],
    ) -> None:
        self._gives_up = gives_up
        self._micro_batches, self._path, self._group, self._seed = micro_batches, path, group, seed
        self._own_rows: list[Tensor] = []

    def train(self, task: Task) -> None:
        with suppress(_AnotherRankFailed):  # that rank says so, and all take the step again
            task.training_step(self)

    def gather(self, function: Callable[[Any, Batch], Tensor]) -> Tensor:
        path, group, results = self._path, self._group, None
        try:
            seed_dropout(self._seed, group.device)
            results = [path.forward(function, path.lay_out(batch)) for batch in self._micro_batches]
        finally:
            (failed,) = group.any_rank(results is None)
        if failed or results is None:
            raise _AnotherRankFailed
        # A sharded rank may have a micro-batch that weighs nothing, only to keep in step with the others.
        counted = [rows for rows, batch in zip(results, self._micro_batches, strict=True) if batch["weight"]]
        start = int(group.gather(sum(map(len, counted)))[: group.rank].sum())
        self._own_rows = []
        for rows in results:
            is_counted = len(self._own_rows) < len(counted)
            self._own_rows.append(torch.arange(start, start + len(rows)) * is_counted)
            start += len(rows)
        return group.gather_tensors({"rows": torch.cat(counted)} if counted else {})["rows"].to(group.device)

    def backward(self, **by_row: Tensor) -> None:
        path = self._path
        batches = [
            path.lay_out(batch) | {name: tensor[self._own_rows[number]] for name, tensor in by_row.items()}
            for number, batch in enumerate(self._micro_batches)
        ]
        for number, batch in enumerate(batches):
            path.prepare(batch, number == 0)
        seed_dropout(self._seed, self._group.device)
        for number, batch in enumerate(batches):
            if number and self._gives_up():
                return
            path.backward(batch, number == 0, number == len(batches) - 1)
