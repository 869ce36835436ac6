"""Keeps fp16's gradients from vanishing, by the rule of torch's GradScaler and in its stored form.

That class makes a pass of its own over the gradients, which the optimizer does without.
"""

import torch
from torch import Tensor

from finetune_api.base import Json

_FIRST = 2.0**16
_GROWTH_INTERVAL = 2000


class LossScale:
    def __init__(self, device: torch.device, enabled: bool) -> None:
        self.enabled = enabled
        self.value = torch.full((), _FIRST if enabled else 1.0, device=device)
        self._good_steps = torch.zeros((), device=device)

    def update(self, overflowed: Tensor) -> None:
        self._good_steps.add_(1).mul_(1 - overflowed)
        grows = self._good_steps == _GROWTH_INTERVAL
        self.value.mul_(1 + grows.float() - overflowed / 2)
        self._good_steps.mul_(~grows)

    def state(self) -> Json:
        return {"scale": self.value.item(), "_growth_tracker": int(self._good_steps)} if self.enabled else {}

    def load_state(self, state: Json) -> None:
        if state and self.enabled:  # the run may have begun on other hardware
            self.value.fill_(state["scale"])
            self._good_steps.fill_(state["_growth_tracker"])
