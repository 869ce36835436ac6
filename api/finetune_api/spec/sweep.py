"""Several trials of one job, each with other settings."""

import itertools
import math
import random
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import Field, create_model
from pydantic.alias_generators import to_snake

from finetune_api.base import Json, Section
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.recipe import Lora, Metric, Training
from finetune_api.tasks import Direction

MAX_TRIALS = 500

# All trials share one encoding of the rows, so nothing that changes it is here.
_NUMBERS = [
    *(f"training.{name}" for name in ("learningRate", "weightDecay", "warmupRatio", "maxGradNorm")),
    *(f"training.{name}" for name in ("batchSize", "epochs", "maxSteps", "seed")),
    *(f"model.lora.{name}" for name in ("rank", "alpha", "dropout")),
]
_OTHERS = ["training.schedule", "training.augmentation", "training.precision", "model.lora.targetModules"]


def _lists_of(name: str, settings: list[str], shortest: int, longest: int) -> Any:
    """A section with a list for each setting, whose items are validated as the setting itself is."""
    fields: dict[str, Any] = {}
    for setting in settings:
        section, _, last = setting.rpartition(".")
        field = (Training if section == "training" else Lora).model_fields[to_snake(last)]
        optional = NoneType in get_args(field.annotation)
        item: Any = get_args(field.annotation)[0] if optional else field.rebuild_annotation()
        fields[to_snake(last)] = (
            Annotated[list[item], Field(min_length=shortest, max_length=longest)] | None,
            Field(None, alias=setting, description=f"For spec.{setting}."),
        )
    return create_model(name, __base__=Section, **fields)


if TYPE_CHECKING:
    Values = Section
    Ranges = Section
else:
    Values = _lists_of("Values", _NUMBERS + _OTHERS, 1, MAX_TRIALS)
    Ranges = _lists_of("Ranges", _NUMBERS, 2, 2)


class Asha(Section):
    first_validation: Annotated[int, Field(ge=1, le=10_000)] = 1
    """The validation at which trials are first compared."""
    reduction_factor: Annotated[int, Field(ge=2, le=100)] = 3
    """One in so many goes on, and is compared again after so many times as many validations."""


class Sweep(Section):
    grid: Values | None = None
    """Settings with lists of values. Every combination is tried."""
    choice: Values | None = None
    """Settings with lists of values. Each trial draws one."""
    uniform: Ranges | None = None
    """Settings with their lowest and highest value. Each trial draws one between them."""
    log_uniform: Ranges | None = None
    """The same, but each order of magnitude is as likely."""
    samples: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    """Draws for each point of the grid. Required with choice, uniform or logUniform. training.seed decides
    them."""
    metric: Metric | None = None
    """The validation metric that ranks the trials. By default training.bestBy."""
    direction: Direction | None = None
    """By default the metric's own: a loss or an error is minimized, and a score is maximized."""
    parallel: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Trials at once. They share the job's GPUs, or its workers, equally. By default each takes one, or
    a sharded model all."""
    asha: Asha | None = None
    """Stops trials that validate worse than the others did. {} takes the defaults."""
    retries: Annotated[int, Field(ge=0, le=100)] = 1
    """How often each trial restarts from its checkpoint after a passing fault."""

    def trials(self, seed: int) -> list[Json]:
        """Each trial's settings, by their paths in the spec."""
        grid, choice, uniform, log_uniform = parts = [
            part.to_json() if part else {}
            for part in (self.grid, self.choice, self.uniform, self.log_uniform)
        ]
        named = [setting for part in parts for setting in part]
        count = math.prod(map(len, grid.values())) * (self.samples or 1)
        if not named:
            raise _invalid("names no setting. Give a grid, choice, uniform or logUniform.")
        if twice := [setting for setting in named if named.count(setting) > 1]:
            raise _invalid(f"names {twice[0]} twice. Keep one.")
        if bool(self.samples) != (len(named) > len(grid)):
            raise _invalid("samples goes with choice, uniform or logUniform. Set both, or neither.")
        if count > MAX_TRIALS:
            raise _invalid(f"makes {count:,} trials, and the limit is {MAX_TRIALS}. Use fewer values.")
        for setting, (low, high) in (uniform | log_uniform).items():
            if low >= high or (setting in log_uniform and low <= 0):
                raise _invalid(f"the range of {setting} must rise, and for logUniform start above 0.")

        # Of Python's draws, only `random()` is promised to stay the same in later releases.
        draw = random.Random(seed).random
        return [
            dict(zip(grid, point, strict=True))
            | {setting: values[int(draw() * len(values))] for setting, values in choice.items()}
            | {setting: _between(ends, draw(), False) for setting, ends in uniform.items()}
            | {setting: _between(ends, draw(), True) for setting, ends in log_uniform.items()}
            for point in itertools.product(*grid.values())
            for _ in range(self.samples or 1)
        ]


def _between(ends: list[float], share: float, by_magnitude: bool) -> float:
    low, high = ends
    whole = isinstance(low, int)
    end = high + whole
    value = low * (end / low) ** share if by_magnitude else low + (end - low) * share
    return max(low, min(high, int(value) if whole else float(f"{value:.4g}")))


def _invalid(problem: str) -> JobError:
    return JobError(Reason.INVALID_SPEC, f"spec.sweep: {problem}")
