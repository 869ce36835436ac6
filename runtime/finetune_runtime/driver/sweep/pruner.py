"""Ranks trials, and asks Ray Tune's ASHA which may go on."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from finetune_api.result import Trial
from finetune_api.spec import BuiltInSpec

_NO_LAST_VALIDATION = 10**9


class AshaPruner:
    """Tune would kill a trial that it stops. Asked from here, the trial can save, and the verdict is kept."""

    def __init__(self, spec: BuiltInSpec) -> None:
        assert spec.sweep
        self.metric = spec.sweep.metric or spec.best_by
        direction = spec.sweep.direction or ("minimize" if self.metric == "loss" else "maximize")
        self._sign = 1 if direction == "maximize" else -1
        self._asha = spec.sweep.asha and ASHAScheduler(
            time_attr="validations",
            metric="merit",
            mode="max",
            max_t=_NO_LAST_VALIDATION,
            grace_period=spec.sweep.asha.first_validation,
            reduction_factor=spec.sweep.asha.reduction_factor,
            stop_last_trials=False,
        )

    def should_continue(self, number: int, validations: int, metrics: dict[str, float]) -> bool:
        if not self._asha:
            return True
        trial: Any = SimpleNamespace(trial_id=number)
        controller: Any = None
        self._asha.on_trial_add(controller, trial)
        result = {"validations": validations, "merit": self._sign * metrics[self.metric]}
        return bool(self._asha.on_trial_result(controller, trial, result) != TrialScheduler.STOP)

    def best_of(self, trials: list[Trial]) -> Trial | None:
        """The lower loss breaks a tie, and then the lower number."""

        def merit(trial: Trial) -> tuple[float, float, int]:
            assert trial.metrics
            return self._sign * trial.metrics[self.metric], -trial.metrics["loss"], -trial.number

        return max((t for t in trials if t.metrics and t.state != "failed"), key=merit, default=None)
