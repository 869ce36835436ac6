"""Jobs and results, as the SDK's users hold them."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

from finetune.errors import InvalidJob
from finetune.manifest import load_job
from finetune.tables import Row, as_html, facts_as_html
from finetune_api import job as api
from finetune_api import result
from finetune_api.base import Json, now
from finetune_api.reasons import JobError
from finetune_api.status import Progress

_BARS = "▁▂▃▄▅▆▇█"


class FineTuneJob(api.FineTuneJob):
    """A job's `metadata`, `spec` and `status` at one moment. It does not change."""

    _base: Path = PrivateAttr(default_factory=Path.cwd)

    @classmethod
    def from_file(cls, path: str | Path, overrides: Mapping[str, Any] | None = None) -> Self:
        """`overrides` sets fields by their paths, such as {"training.epochs": 5}."""
        try:
            job = cls(**dict(load_job(Path(path), overrides)))
        except JobError as error:
            raise InvalidJob(error.message) from None
        job._base = Path(path).absolute().parent
        return job

    @classmethod
    def of(cls, name: str, **spec: Any) -> Self:
        """The keywords are a manifest's spec. Local paths are relative to the working directory."""
        manifest = {"apiVersion": api.API_VERSION, "kind": api.KIND, "metadata": {"name": name}, "spec": spec}
        try:
            return cls(**dict(api.parse_job(manifest)))
        except JobError as error:
            raise InvalidJob(error.message) from None

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def base(self) -> Path:
        """The folder that its local paths are relative to."""
        return self._base

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True, exclude_unset=True)

    def row(self) -> Row:
        status, progress, created = self.status, self.status.progress, self.metadata.creation_timestamp
        return {
            "namespace": self.metadata.namespace,
            "name": self.name,
            "phase": status.phase or "",
            "reason": status.reason or "",
            "queue": status.queue or "",
            "progress": progress.summary if progress else "",
            "loss": f"{progress.loss:.4f}" if progress and progress.loss is not None else "",
            "age": _roughly(now() - created) if created else "",
        }

    def facts(self) -> Row:
        """What is worth saying of it now."""
        status = self.status
        progress, trials, saved = status.progress, status.trials, status.checkpoint
        best = trials and trials.best
        position = f", position {status.queue_position}" if status.queue_position else ""
        counts = (status.preemptions, status.suspensions, status.retries, status.steps_repeated)
        facts = {
            "Job": f"{self.metadata.namespace}/{self.name}, {self.spec.task}",
            "Phase": status.phase and f"{status.phase}, {status.reason}",
            "Why": status.message,
            "Queue": status.queue and status.queue + position,
            "Progress": progress and figures_of(progress, not status.finished),
            "Loss": progress and progress.curve and _sparkline(progress.curve),
            "Execution": status.execution and status.execution.summary,
            "Memory": status.execution and status.execution.memory and status.execution.memory.summary,
            "Caution": status.execution and status.execution.caution,
            "Trials": trials
            and f"{trials.done} done ({trials.stopped} stopped early), {trials.running} running,"
            f" {trials.failed} failed, of {trials.total}",
            "Best": best and f"trial {best.number}, {_listed(best.settings)}: {_listed(best.metrics)}",
            "Checkpoint": saved and f"step {saved.step}, {_roughly(now() - saved.time)} ago",
            "Usage": (usage := status.usage)
            and f"{timedelta(seconds=usage.seconds)} with quota"
            + f", {usage.gpu_seconds / 3600:.2f} GPU-hours of {usage.accelerator}" * bool(usage.gpu_seconds),
            "Setbacks": any(counts)
            and "{} preemptions, {} suspensions, {} retries; {} steps repeated".format(*counts),
        }
        for attempt in status.attempts:
            steps = (
                f"steps {attempt.first_step} to {attempt.last_step}, "
                if attempt.first_step is not None
                else ""
            )
            facts[f"Attempt {attempt.number}"] = f"{steps}{attempt.reason}. {attempt.message}".rstrip()
        facts["Metrics"] = _listed(status.metrics or {})
        facts |= {"Cautions": " ".join(status.cautions or ()), "Model": status.model}
        return {name: str(value) for name, value in facts.items() if value}

    def _repr_html_(self) -> str:
        return facts_as_html(self.facts())


class Result(result.Result):
    """result.json. docs/run-folder.md explains its fields."""

    def _repr_html_(self) -> str:
        facts = {"steps": str(self.steps)} | {name: f"{value:.4f}" for name, value in self.metrics.items()}
        facts |= {"cautions": " ".join(self.cautions)} if self.cautions else {}
        trials = [
            {
                "trial": str(trial.number),
                "settings": _listed(trial.settings),
                "state": trial.state,
                "metrics": _listed(trial.metrics or {}),
            }
            for trial in self.trials or []
        ]
        return facts_as_html(facts) + (as_html(trials) if trials else "")


def figures_of(progress: Progress, ongoing: bool = True) -> str:
    loss = f", loss {progress.loss:.4f}" if progress.loss is not None else ""
    known = ongoing and progress.seconds_left is not None
    return f"{progress.summary}{loss}" + (
        f", {timedelta(seconds=progress.seconds_left or 0)} left" if known else ""
    )


def _listed(values: Json) -> str:
    return ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
    )


def _sparkline(values: list[float]) -> str:
    low, span = min(values), (max(values) - min(values)) or 1
    bars = "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)
    return f"{values[0]:.4g} {bars} {values[-1]:.4g}"


def _roughly(age: timedelta) -> str:
    seconds = max(0, int(age.total_seconds()))
    size, unit = next((u for u in ((86_400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * u[0]), (1, "s"))
    return f"{seconds // size}{unit}"
