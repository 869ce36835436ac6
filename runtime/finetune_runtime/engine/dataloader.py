"""Collates the coming steps in other processes, where that would otherwise keep a GPU waiting."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.utils.data import DataLoader, Dataset

from finetune_runtime.tasks.base import Batch

PREFETCHING_DEVICES = {"cuda"}
"""A CPU's cores are busy with training anyway."""
_ROWS_AT_ONCE = 512  # bounds the memory: with larger batches, fewer processes have more threads each


@dataclass
class _Steps(Dataset[list[Batch]]):
    collate: Callable[[int], list[Batch]]

    def __getitem__(self, step: int) -> list[Batch]:
        return self.collate(step)


class StepLoader:
    def __init__(
        self,
        collate: Callable[[int], list[Batch]],
        total_steps: int,
        rows: int,
        device: torch.device,
        slow: bool,
    ) -> None:
        """`collate` gives a step's micro-batches, which hold up to `rows` rows together."""
        self._steps, self._total_steps, self._device = _Steps(collate), total_steps, device
        cores = torch.get_num_threads()
        self._processes = min(cores, max(1, _ROWS_AT_ONCE // rows))
        self._threads = cores // self._processes
        self._prefetches = slow and device.type in PREFETCHING_DEVICES
        self._coming: Iterator[list[Batch]] | None = None

    def take(self, step: int) -> list[Batch]:
        """Steps must follow each other, unless `close` is called in between."""
        if not self._prefetches:
            return self._steps[step]
        if self._coming is None:
            loader = DataLoader(
                self._steps,
                batch_size=None,
                sampler=range(step, self._total_steps),
                num_workers=self._processes,
                pin_memory=self._device.type == "cuda",
                worker_init_fn=lambda _: torch.set_num_threads(self._threads),
                multiprocessing_context="fork",  # any other process would have to import torch again
            )
            self._coming = iter(loader)
        return next(self._coming)

    def close(self) -> None:
        """Ends the processes, and drops what they have collated."""
        self._coming = None
