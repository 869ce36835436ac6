"""AdamW with its schedule, clipping and loss scale."""

import torch
from torch import Tensor
from transformers.optimization import get_scheduler

from finetune_api.base import Json
from finetune_api.spec import BuiltInSpec
from finetune_workloads.engine.gradients import ReplicatedGradients, ShardedGradients
from finetune_workloads.engine.group import Group
from finetune_workloads.engine.sharding import is_sharded

_SCHEDULES = {"linear": "linear", "cosine": "cosine", "constant": "constant_with_warmup"}


class Optimizer:
    def __init__(
        self,
        weights: dict[str, Tensor],
        spec: BuiltInSpec,
        total_steps: int,
        group: Group,
        dtype: torch.dtype,
    ) -> None:
        training, parameters = spec.training, list(weights.values())
        self._parameters, self._peak_rate, self._max_norm = (
            weights,
            spec.learning_rate,
            training.max_grad_norm,
        )
        self._gradients = (ShardedGradients if is_sharded(parameters[0]) else ReplicatedGradients)(
            parameters, group
        )

        decayed = {"params": [p for p in parameters if p.ndim > 1], "weight_decay": training.weight_decay}
        exempt = {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0}
        self._adamw = torch.optim.AdamW([decayed, exempt], lr=self._peak_rate, fused=True)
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
        return self._peak_rate * float(self._rate_factor(step))

    def clear(self) -> None:
        self._gradients.clear()
        self._scaler.scale(self._gradients.loss)  # sets the scaler up, also on a rank that gets no rows

    def accumulate(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()
        self._gradients.loss += loss.detach()

    def update(self, step: int) -> Tensor:
        """Applies the global batch's gradient. Returns its loss, or NaN if the gradient was not finite."""
        self._gradients.add_up()
        self._scaler.unscale_(self._adamw)
        norm = self._gradients.norm()
        if self._max_norm:
            self._gradients.scale((self._max_norm / (norm + 1e-6)).clamp(max=1.0))
        for group in self._adamw.param_groups:
            group["lr"] = self.learning_rate(step)
        self._scaler.step(self._adamw)
        self._scaler.update()
        # In fp16 an overflow is routine: the scaler skips that step.
        return self._gradients.loss.clone() if self._scaler.is_enabled() else self._gradients.loss + 0 * norm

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
