"""The runner of a sweep: runs the trials that are left, then exports the best."""

import logging
import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from finetune_api.reasons import RETRYABLE, Reason
from finetune_api.result import Result, Trial
from finetune_runtime.driver.attempt import RunContext
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.retry_policy import classify_error
from finetune_runtime.driver.single import BuiltInJob, result_of
from finetune_runtime.driver.sweep.state import SweepState
from finetune_runtime.driver.worker_monitor import WorkerMonitor
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.events import (
    AttemptEnded,
    CheckpointSaved,
    Event,
    LogMessage,
    MetricsLogged,
    PathChosen,
    ProgressUpdate,
    StopSignalled,
    TrainResult,
)
from finetune_runtime.reporting.trackers.group import Trackers, trackers_for
from finetune_runtime.workers.worker import Hardware
from finetune_runtime.workers.worker_group import Launch

log = logging.getLogger(__name__)

# Any other end, such as storage that is down, would meet every trial, and so ends the attempt.
_TRIAL_FAILURES = (
    Reason.LOSS_NOT_FINITE,
    Reason.OUT_OF_GPU_MEMORY,
    Reason.OUT_OF_MEMORY,
    Reason.STALLED,
    Reason.TRAINING_ERROR,
    Reason.WORKER_LOST,
)
_STOPPED = AttemptEnded(reason=Reason.STOPPED, message="Saved and stopped.")


class SweepRunner:
    def __init__(self, job: BuiltInJob, new_launch: Callable[[Hardware], Launch]) -> None:
        """Each launch function runs one trial at a time."""
        spec = job.inputs.spec
        assert spec.sweep
        self._job, self._sweep, processes = job, spec.sweep, job.hardware.processes
        self._at_once = spec.trials_at_once(processes)
        self._hardware = replace(job.hardware, processes=processes // self._at_once)
        self._free: queue.SimpleQueue[Launch] = queue.SimpleQueue()
        for _ in range(self._at_once):
            self._free.put(new_launch(self._hardware))
        self._monitors: list[WorkerMonitor] = []
        self._interruption: AttemptEnded | None = None

    def prepare(self, run: RunContext, recorder: AttemptRecorder) -> None:
        self._run, self._recorder = run, recorder
        self._config = self._job.config(run, recorder.attempt.number)
        self._state = SweepState(self._config, recorder)

    def run(self) -> Result | AttemptEnded:
        trials = self._state.trials
        left = [trial for trial in trials if trial.state == "unfinished"]
        log.info("%d of %d trials to run, %d at a time.", len(left), len(trials), self._at_once)
        with ThreadPoolExecutor(self._at_once) as threads:
            list(threads.map(self._run_trial, left))
        return self._interruption or self._export()

    def close(self, linger_seconds: float) -> None:
        for monitor in self._monitors[-self._at_once :]:
            monitor.shutdown(linger_seconds)

    def _run_trial(self, trial: Trial) -> None:
        try:
            while trial.state == "unfinished" and not self._run.stop_signal.is_set():
                trial = self._try(trial)
            if trial.state == "unfinished":
                self._interrupt(_STOPPED)
        except Exception as error:
            self._interrupt(classify_error(error))

    def _try(self, trial: Trial) -> Trial:
        state, number = self._state, trial.number
        log.info(
            "Trial %d: %s", number, ", ".join(f"{name} {value}" for name, value in trial.settings.items())
        )
        state.begin(number)
        trackers = trackers_for(
            self._run.folder, state.specs[number], self._run.name, self._recorder.began, number
        )
        end, _ = self._supervise(number, trackers)
        trackers.close(end.reason if isinstance(end, AttemptEnded) else Reason.COMPLETED)
        if isinstance(end, TrainResult):
            trial, metric = state.end(number), state.metric
            log.info(
                "Trial %d: %s after %d steps, %s %.4f",
                number,
                trial.state,
                end.steps,
                metric,
                end.best.metrics[metric],
            )
            return trial
        if end.reason in _TRIAL_FAILURES:
            log.warning("Trial %d: %s", number, end.message)
            if end.reason not in RETRYABLE or state.count_fault(number) > self._sweep.retries:
                return state.end(number, end.message)
        elif end.reason != Reason.PATH_FAILED:
            self._interrupt(end)
        state.leave(number)
        return trial

    def _export(self) -> Result | AttemptEnded:
        trials = self._state.trials
        if not (winner := self._state.winner):
            message = f"All {len(trials)} trials failed. The first: {trials[0].error}"
            return AttemptEnded(reason=Reason.TRIALS_FAILED, message=message)
        self._state.report_progress(Reason.EXPORTING)
        end, config = self._supervise(winner.number, None)
        if isinstance(end, AttemptEnded):
            return end
        resumed = self._recorder.attempt.first_step
        return result_of(config, end).replace(
            resumed_from_step=resumed, best_trial=winner.number, trials=trials
        )

    def _supervise(
        self, number: int, trackers: Trackers | None
    ) -> tuple[TrainResult | AttemptEnded, TrainConfig]:
        """Without trackers the trial has ended, and runs only to export its best checkpoint."""
        spec, prunes = self._state.specs[number], self._state.prunes
        config = replace(self._config, spec=spec, trial=number, asks_pruner=prunes, exports=trackers is None)
        config = replace(config, checkpoint=config.checkpoints.latest())
        monitor = WorkerMonitor(
            launch := self._free.get(),
            self._hardware,
            spec.limits,
            self._run.stop_signal,
            partial(self._note, number, trackers),
            partial(self._state.should_continue, number),
        )
        self._monitors.append(monitor)
        try:
            end = monitor.run(config)
            if isinstance(end, TrainResult):
                self._state.validated(number, end.best)
            return end, config
        finally:
            monitor.shutdown(0)
            self._free.put(launch)

    def _note(self, number: int, trackers: Trackers | None, event: Event) -> None:
        match event:
            case ProgressUpdate() if trackers:
                self._state.advanced(number, event.progress)
            case PathChosen():
                self._recorder.chosen(event.execution)
            case MetricsLogged() if trackers:
                trackers.add(event.points)
                if event.best:
                    self._state.validated(number, event.best)
            case CheckpointSaved():
                log.debug("Trial %d: Saved step %d.", number, event.checkpoint.step)
                self._state.saved(number, event.checkpoint.step)
            case StopSignalled():
                self._recorder.stopping()
            case LogMessage():
                level = event.level if trackers else logging.DEBUG
                logging.getLogger(event.logger).log(level, "Trial %d: %s", number, event.text)

    def _interrupt(self, end: AttemptEnded) -> None:
        self._interruption = self._interruption or end
        self._run.stop_signal.set()
