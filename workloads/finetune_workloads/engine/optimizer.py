"""AdamW over gradients that all ranks add up in one buffer."""

import torch
from torch import Tensor, nn
from transformers.optimization import get_scheduler

from finetune_api.base import Json
from finetune_api.spec import Training
from finetune_workloads.engine.group import Group

_SCHEDULES = {"linear": "linear", "cosine": "cosine", "constant": "constant_with_warmup"}


class Optimizer:
    """Unlike DistributedDataParallel, which regroups its buckets after the first step, the buffer's
    layout never changes. Sums therefore round the same way after a resume as without one."""

    def __init__(
        self, model: nn.Module, training: Training, total_steps: int, group: Group, dtype: torch.dtype
    ) -> None:
        self._training, self._group = training, group
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        parameters = list(self._parameters.values())

        # The batch's loss rides in the last place.
        self._sums = torch.zeros(sum(p.numel() for p in parameters) + 1, device=group.device)
        self._gradients, self._loss = self._sums[:-1], self._sums[-1]
        for parameter, view in zip(
            parameters, self._gradients.split([p.numel() for p in parameters]), strict=True
        ):
            parameter.grad = view.view_as(parameter)

        decayed = {"params": [p for p in parameters if p.ndim > 1], "weight_decay": training.weight_decay}
        exempt = {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0}
        self._adamw = torch.optim.AdamW([decayed, exempt], lr=training.learning_rate, fused=True)
        # Made now, not in the first step, so that only forward and backward passes can run out of memory.
        for parameter in parameters:
            self._adamw.state[parameter] = {
                "step": torch.zeros((), device=group.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }

        warmup_steps = int(training.warmup_ratio * total_steps)
        schedule = get_scheduler(_SCHEDULES[training.schedule], self._adamw, warmup_steps, total_steps)
        self._rate_factor = schedule.lr_lambdas[0]
        self._scaler = torch.amp.GradScaler(group.device.type, enabled=dtype == torch.float16)

    def learning_rate(self, step: int) -> float:
        return self._training.learning_rate * float(self._rate_factor(step))

    def clear(self) -> None:
        self._sums.zero_()
        self._scaler.scale(self._loss)  # sets the scaler up, also on a rank that gets no rows

    def accumulate(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()
        self._loss += loss.detach()

    def update(self, step: int) -> Tensor:
        """Applies the global batch's gradient. Returns its loss, or NaN if the gradient was not finite."""
        self._group.add_up(self._sums)
        self._scaler.unscale_(self._adamw)
        norm = torch.nn.utils.get_total_norm(
            [p.grad for p in self._parameters.values() if p.grad is not None]
        )
        if limit := self._training.max_grad_norm:
            self._gradients.mul_((limit / (norm + 1e-6)).clamp(max=1.0))
        for group in self._adamw.param_groups:
            group["lr"] = self.learning_rate(step)
        self._scaler.step(self._adamw)
        self._scaler.update()
        # In fp16 an overflow is routine: the scaler skips that step.
        return self._loss.clone() if self._scaler.is_enabled() else self._loss + 0 * norm

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": tensor
            for name, parameter in self._parameters.items()
            for key, tensor in self._adamw.state[parameter].items()
        }

    def scaler_state(self) -> Json:
        return self._scaler.state_dict()

    def load_scaler_state(self, state: Json) -> None:
        if state:  # empty if the run began on hardware with bf16
            self._scaler.load_state_dict(state)
