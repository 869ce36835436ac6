"""The second rung: a forward and backward pass as one launch, instead of thousands from Python."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from finetune_runtime.engine.adamw import Update
from finetune_runtime.engine.devices import on_device, pinned, seed_dropout
from finetune_runtime.engine.grad_sync import ReplicatedGradients
from finetune_runtime.engine.paths.plain import ExecutionPath
from finetune_runtime.engine.paths.sketch import Sketcher
from finetune_runtime.tasks.base import Batch

MAX_GRAPHS = 128
"""Batches of further shapes run without a graph."""


class Recorder:
    """The graphs never run at once, so they share their memory."""

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def rehearse(self, work: Callable[[], None]) -> None:
        """Libraries set themselves up for each stream, which a capture does not allow."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog thread uses CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            work()
        return graph.replay


class GraphPath:
    """Sends no gradient during the pass, since a graph does not stop for Python."""

    def __init__(self, eager: ExecutionPath, gradients: ReplicatedGradients, sketcher: Sketcher) -> None:
        self.model, self._eager, self._gradients, self._sketcher = eager.model, eager, gradients, sketcher
        self._recorder = Recorder()
        self._graphs: dict[object, tuple[Callable[[], None], Batch]] = {}

    def lay_out(self, batch: Batch) -> Batch:
        return self._eager.lay_out(batch)

    def prepare(self, batch: Batch, first: bool) -> None:
        """Captures a new shape, and checks that its graph does what the same seed gives without it."""
        shape = _shape(batch, first)
        if shape in self._graphs or len(self._graphs) >= MAX_GRAPHS:
            return
        inputs = {
            name: tensor.clone() for name, tensor in on_device(batch, self._gradients.loss.device).items()
        }
        work = partial(self._eager.backward, inputs, first, False)
        expected = self._outcome(partial(self._recorder.rehearse, work))
        for tensor in inputs.values():  # so that a graph which ignores its inputs fails the check
            tensor.zero_()
        self._graphs[shape] = self._recorder.record(work), inputs
        found = self._outcome(partial(self.backward, batch, first, False))
        if self._sketcher.is_finite(expected):  # in fp16 an overflow is routine
            self._sketcher.compare(found, expected)

    def backward(self, batch: Batch, first: bool, last: bool) -> None:
        if not (graph := self._graphs.get(_shape(batch, first))):
            self._eager.backward(batch, first, last)
            return
        replay, inputs = graph
        for name, tensor in batch.items():
            inputs[name].copy_(pinned(tensor, inputs[name].device), non_blocking=True)
        replay()

    def forward[T](self, function: Callable[[Any, Batch], T], batch: Batch) -> T:
        return self._eager.forward(function, batch)

    def update(self, updates: list[Update]) -> None:
        self._eager.update(updates)

    def refresh(self) -> None:
        self._eager.refresh()

    def _outcome(self, work: Callable[[], None]) -> list[Tensor]:
        self._gradients.clear()
        seed_dropout(0, self._gradients.loss.device)
        work()
        return self._sketcher.sketch()


def _shape(batch: Batch, first: bool) -> object:
    return first, *((name, tensor.shape) for name, tensor in batch.items())
