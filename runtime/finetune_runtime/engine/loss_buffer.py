"""Each step's loss, which reaches the host without making it wait for the GPU."""

from collections import deque

import torch
from torch import Tensor

from finetune_runtime.engine.checkpointer import loss_not_finite

STEPS_AHEAD = 2
"""How far Python may be ahead of the GPU. That keeps it busy, and still lets an evicted job stop soon."""


class LossBuffer:
    def __init__(self, total_steps: int, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self.values = torch.empty(total_steps, pin_memory=self._on_gpu)
        self._under_way: deque[torch.cuda.Event] = deque()
        self._recorded = self._checked = 0

    def resume_at(self, step: int) -> None:
        self._recorded = self._checked = step

    def record(self, loss: Tensor) -> None:
        self.values[self._recorded].copy_(loss, non_blocking=True)
        self._recorded += 1
        if self._on_gpu:
            self._under_way.append(torch.cuda.current_stream().record_event())
            if len(self._under_way) > STEPS_AHEAD:
                self._under_way.popleft().synchronize()

    def known(self, wait: bool) -> int:
        """How many have arrived. They are all finite, or it raises."""
        while self._under_way and (wait or self._under_way[0].query()):
            self._under_way.popleft().synchronize()
        known = self._recorded - len(self._under_way)
        finite = self.values[self._checked : known].isfinite().tolist()
        if not all(finite):
            raise loss_not_finite(self._checked + finite.index(False) + 1)
        self._checked = known
        return known
