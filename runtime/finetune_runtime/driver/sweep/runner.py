"""The work of a job with a sweep: runs the trials that are left, then exports the best."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

from finetune_api.reasons import RETRYABLE, Reason
from finetune_api.result import Result, Trial
from finetune_runtime.driver.attempt import RunContext
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.retry_policy import classify_error
from finetune_runtime.driver.single import BuiltInJob, result_of
from finetune_runtime.driver.sweep.state import SweepState
from finetune_runtime.driver.worker_monitor import POLL_SECONDS, WorkerMonitor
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
from finetune_runtime.storage.errors import storage_errors
from finetune_runtime.utils.threads import in_background
from finetune_runtime.workers.ray_tune import Tune

log = logging.getLogger(__name__)

# Any other end, such as storage that is down, would meet every trial, and so ends the attempt.
_A_TRIALS_OWN = (
    Reason.LOSS_NOT_FINITE,
    Reason.OUT_OF_GPU_MEMORY,
    Reason.OUT_OF_MEMORY,
    Reason.STALLED,
    Reason.TRAINING_ERROR,
    Reason.WORKER_LOST,
)
_STOPPED = AttemptEnded(reason=Reason.STOPPED, message="Saved and stopped.")


class SweepRunner:
    """Needs a connection to Ray."""

    _config: TrainConfig
    _state: SweepState

    def __init__(self, job: BuiltInJob) -> None:
        spec = job.inputs.spec
        assert spec.sweep
        self._job, self._sweep, processes = job, spec.sweep, job.hardware.processes
        wanted = spec.sweep.parallel or (1 if spec.training.sharded else processes)
        self._at_once = min(wanted, processes, len(spec.trials()))
        self._hardware = replace(job.hardware, processes=processes // self._at_once)
        self._tune: Tune | None = None
        self._interruption: AttemptEnded | None = None

    def run(self, run: RunContext, recorder: AttemptRecorder) -> Result | AttemptEnded:
        """In another thread, so that an eviction never waits for the data."""
        self._run, self._recorder = run, recorder
        end = Future[Result | AttemptEnded]()
        in_background(lambda: end.set_result(self._run_trials()))
        while not wait([end], POLL_SECONDS).done:
            if run.stop_signal.is_set():
                recorder.stopping()
                if not self._tune:
                    return AttemptEnded(reason=Reason.STOPPED, message="Stopped with nothing to save.")
        return end.result()

    def close(self, linger_seconds: float) -> None:
        if self._tune:
            self._tune.close(linger_seconds)

    def _run_trials(self) -> Result | AttemptEnded:
        try:
            with storage_errors():
                self._config = self._job.config(self._run, self._recorder.attempt.number)
                self._state = state = SweepState(self._config, self._recorder)
                left = [trial for trial in state.trials if trial.state == "unfinished"]
                log.info("%d of %d trials to run, %d at a time.", len(left), len(state.trials), self._at_once)
                self._tune = Tune(self._hardware, self._at_once)
                with ThreadPoolExecutor(self._at_once) as slots:
                    list(slots.map(self._run_trial, left))
                return self._interruption or self._export()
        except Exception as error:
            return classify_error(error)

    def _run_trial(self, trial: Trial) -> None:
        try:
            with storage_errors():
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
            trial, metric = state.end(number), state.pruner.metric
            log.info(
                "Trial %d: %s after %d steps, %s %.4f",
                number,
                trial.state,
                end.steps,
                metric,
                end.best.metrics[metric],
            )
            return trial
        if end.reason in _A_TRIALS_OWN:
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
        self._state.publish(Reason.EXPORTING)
        end, config = self._supervise(winner.number, None)
        if isinstance(end, AttemptEnded):
            return end
        assert config
        resumed = self._recorder.attempt.first_step
        return result_of(config, end).replace(
            resumed_from_step=resumed, best_trial=winner.number, trials=trials
        )

    def _supervise(
        self, number: int, trackers: Trackers | None
    ) -> tuple[TrainResult | AttemptEnded, TrainConfig | None]:
        """Without trackers the trial has ended, and runs only to export its best checkpoint."""
        assert self._tune
        spec, judged = self._state.specs[number], bool(self._sweep.asha)
        config = replace(self._config, spec=spec, trial=number, judged=judged, exports=trackers is None)
        monitor = WorkerMonitor(
            self._tune.launch,
            self._hardware,
            spec.limits,
            self._run.stop_signal,
            partial(self._note, number, trackers),
            partial(self._state.should_continue, number),
        )
        try:
            end = monitor.run(lambda: replace(config, checkpoint=config.checkpoints.latest()))
            if isinstance(end, TrainResult):
                self._state.validated(number, end.best)
            return end, monitor.config
        finally:
            monitor.shutdown()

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
                self._run.stop_signal.set()  # one pod's eviction ends the attempt, so the others save too
            case LogMessage():
                level = event.level if trackers else logging.DEBUG
                logging.getLogger(event.logger).log(level, "Trial %d: %s", number, event.text)

    def _interrupt(self, end: AttemptEnded) -> None:
        self._interruption = self._interruption or end
        self._run.stop_signal.set()
