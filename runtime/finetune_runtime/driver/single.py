"""The runner of a job without a sweep: one group of workers trains one model."""

import logging
from dataclasses import dataclass, replace

from finetune_api.reasons import Reason
from finetune_api.result import Result
from finetune_runtime.driver.attempt import RunContext
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.setup import build_train_config
from finetune_runtime.driver.worker_monitor import WorkerMonitor
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.events import (
    AttemptEnded,
    CheckpointSaved,
    Event,
    LogMessage,
    MetricsLogged,
    PathCheckStarted,
    PathChosen,
    ProgressUpdate,
    StopSignalled,
    TrainResult,
)
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.reporting.trackers.group import trackers_for
from finetune_runtime.run_folder.dataset import StagedDataset
from finetune_runtime.workers.worker import Hardware
from finetune_runtime.workers.worker_group import Launch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltInJob:
    """What a built-in task works with."""

    inputs: Inputs
    hardware: Hardware
    staged: StagedDataset | None = None
    """The rows, if the caller has encoded them already."""
    distributed: bool = False
    """Whether Ray has more than one machine."""

    def config(self, run: RunContext, attempt: int) -> TrainConfig:
        config = build_train_config(
            self.inputs, run.folder, attempt, run.resume_from, self.staged, self.distributed
        )
        return replace(config, cache_key=run.cache_key, host_memory=self.hardware.memory)


class SingleRunner:
    def __init__(self, job: BuiltInJob, launch: Launch) -> None:
        self._job, self._launch = job, launch
        self._monitor: WorkerMonitor | None = None

    def prepare(self, run: RunContext, recorder: AttemptRecorder) -> None:
        self._run, self._recorder = run, recorder
        self._config = self._job.config(run, recorder.attempt.number)

    def run(self) -> Result | AttemptEnded:
        run, spec = self._run, self._config.spec
        self._monitor = WorkerMonitor(
            self._launch, self._job.hardware, spec.limits, run.stop_signal, self._note
        )
        self._trackers = trackers_for(run.folder, spec, run.name, self._recorder.began)
        end = self._monitor.run(self._config)
        self._trackers.close(end.reason if isinstance(end, AttemptEnded) else Reason.COMPLETED)
        return end if isinstance(end, AttemptEnded) else result_of(self._config, end)

    def close(self, linger_seconds: float) -> None:
        if self._monitor:
            self._monitor.shutdown(linger_seconds)

    def _note(self, event: Event) -> None:
        match event:
            case ProgressUpdate():
                self._recorder.advance(event.stage, event.progress)
            case PathCheckStarted():
                self._recorder.optimizing()
            case PathChosen():
                self._recorder.chosen(event.execution)
            case MetricsLogged():
                self._trackers.add(event.points)
            case CheckpointSaved():
                log.info("Saved step %d.", event.checkpoint.step)
                self._recorder.saved(event.checkpoint)
            case StopSignalled():
                self._recorder.stopping()
            case LogMessage():
                logging.getLogger(event.logger).log(event.level, "%s", event.text)


def result_of(config: TrainConfig, trained: TrainResult) -> Result:
    dataset = config.encoded.dataset
    return Result(
        steps=trained.steps,
        resumed_from_step=config.checkpoint.step if config.checkpoint else 0,
        stopped_early=trained.stopped_early,
        best_step=trained.best.step,
        rows=dataset.rows,
        truncated=dataset.truncated,
        skipped=dataset.skipped,
        ignored_files=dataset.ignored_files,
        cautions=dataset.cautions(),
        labels=list(dataset.labels) if dataset.labels else None,
        metrics=trained.best.metrics,
        execution=trained.execution,
        dtype=trained.dtype,
        published=config.spec.publish.repo if config.spec.publish else None,
    )
