"""CUDA graphs: a micro-batch's forward and backward pass as one launch, instead of thousands from Python.

This has not run on a GPU, so it is off unless FINETUNE_CUDA_GRAPHS is 1. benchmarks/fast_paths.py checks it.
"""

import logging
import os
from collections.abc import Callable

import torch
from torch.nn.functional import pad

from finetune_workloads.tasks.task import Batch, on_device
from finetune_workloads.tasks.token_loss import NO_LABEL

log = logging.getLogger(__name__)

MAX_GRAPHS = 128
_WARM_UP_RUNS = 2


def graphs_are_wanted() -> bool:
    return os.environ.get("FINETUNE_CUDA_GRAPHS") == "1"


def bucket(size: int, bits: int) -> int:
    """Rounds up to so many significant bits, and to a multiple of 8."""
    unit = max(8, 1 << max(0, size.bit_length() - bits))
    return -(-size // unit) * unit


def in_bucket(batch: Batch, pad_token_id: int, max_length: int, on_left: bool) -> Batch:
    """The same loss from one of a few shapes. A graph has only one."""
    width = batch["input_ids"].shape[1]
    extra = min(bucket(width, 2), max_length) - width
    sides = (extra, 0) if on_left else (0, extra)
    padding = {"input_ids": pad_token_id, "attention_mask": 0, "token_type_ids": 0}
    batch = batch | {
        name: pad(batch[name], sides, value=fill) for name, fill in padding.items() if name in batch
    }
    if "positions" in batch:
        positions, count = batch["positions"], len(batch["positions"])
        sides = (0, bucket(count, 3) - count)
        batch["positions"] = pad(positions + positions // width * extra, sides)
        batch["labels"] = pad(batch["labels"], sides, value=NO_LABEL)
    return batch


class Graphs:
    """One for each shape of batch. They never run at once, so they share their memory."""

    def __init__(self, work: Callable[[Batch], None], device: torch.device) -> None:
        """`work` adds to tensors that outlive it, and reads nothing back from the GPU."""
        self._work, self._device = work, device
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, Batch]] = {}
        self._works = True

    def capture(self, batch: Batch) -> None:
        """Runs the work, if the shape is new. So do it before seeding, and before clearing the gradients."""
        if _shape(batch) in self._graphs or len(self._graphs) >= MAX_GRAPHS or not self._works:
            return
        inputs, graph = on_device(batch, self._device), torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UP_RUNS):
                self._work(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        try:
            # NCCL's watchdog thread uses CUDA meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                self._work(inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            log.warning("This model cannot run in CUDA graphs, and goes on without: %s", error)
            self._works = False
        else:
            self._graphs[_shape(batch)] = graph, inputs

    def run(self, batch: Batch) -> None:
        if _shape(batch) not in self._graphs:
            self._work(on_device(batch, self._device))
            return
        graph, inputs = self._graphs[_shape(batch)]
        for name, tensor in batch.items():
            inputs[name].copy_(tensor.pin_memory(), non_blocking=True)
        graph.replay()


def _shape(batch: Batch) -> object:
    return tuple((name, tensor.shape) for name, tensor in batch.items())
