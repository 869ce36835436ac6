"""The work of a job with a sweep: runs the trials that are left, then exports the best."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial

from finetune_api.reasons import RETRYABLE, Reason
from finetune_runtime.driver.attempt import Run
from finetune_runtime.driver.recorder import Journal
from finetune_runtime.driver.retry_policy import ending_of
from finetune_runtime.driver.single import Means, result_of
from finetune_runtime.driver.sweep.state import Board
from finetune_runtime.driver.worker_monitor import POLL_SECONDS, Supervisor
from finetune_runtime.engine.events import (
    Advanced,
    Chosen,
    Ended,
    Event,
    Logged,
    Measured,
    Noticed,
    Plan,
    Saved,
    Trained,
)
from finetune_runtime.reporting.trackers.group import Trackers, trackers_for
from finetune_runtime.run_folder.layout import Result
from finetune_runtime.run_folder.trials import Trial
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
_STOPPED = Ended(reason=Reason.STOPPED, message="Saved and stopped.")


class Sweeping:
    """Needs a connection to Ray."""

    _plan: Plan
    _board: Board

    def __init__(self, means: Means) -> None:
        spec = means.inputs.spec
        assert spec.sweep
        self._means, self._sweep, processes = means, spec.sweep, means.hardware.processes
        wanted = spec.sweep.parallel or (1 if spec.training.sharded else processes)
        self._at_once = min(wanted, processes, len(spec.trials()))
        self._hardware = replace(means.hardware, processes=processes // self._at_once)
        self._tune: Tune | None = None
        self._interruption: Ended | None = None

    def do(self, run: Run, journal: Journal) -> Result | Ended:
        """In another thread, so that an eviction never waits for the data."""
        self._run, self._journal = run, journal
        end = Future[Result | Ended]()
        in_background(lambda: end.set_result(self._conduct()))
        while not wait([end], POLL_SECONDS).done:
            if run.notice.given():
                journal.stopping()
                if not self._tune:
                    return Ended(reason=Reason.STOPPED, message="Stopped with nothing to save.")
        return end.result()

    def release(self, linger_seconds: float) -> None:
        if self._tune:
            self._tune.close(linger_seconds)

    def _conduct(self) -> Result | Ended:
        try:
            with storage_errors():
                self._plan = self._means.plan(self._run, self._journal.attempt.number)
                self._board = board = Board(self._plan, self._journal)
                left = [trial for trial in board.trials if trial.state == "unfinished"]
                log.info("%d of %d trials to run, %d at a time.", len(left), len(board.trials), self._at_once)
                self._tune = Tune(self._hardware, self._at_once)
                with ThreadPoolExecutor(self._at_once) as slots:
                    list(slots.map(self._run_trial, left))
                return self._interruption or self._export()
        except Exception as error:
            return ending_of(error)

    def _run_trial(self, trial: Trial) -> None:
        try:
            with storage_errors():
                while trial.state == "unfinished" and not self._run.notice.given():
                    trial = self._try(trial)
            if trial.state == "unfinished":
                self._interrupt(_STOPPED)
        except Exception as error:
            self._interrupt(ending_of(error))

    def _try(self, trial: Trial) -> Trial:
        board, number = self._board, trial.number
        log.info(
            "Trial %d: %s", number, ", ".join(f"{name} {value}" for name, value in trial.settings.items())
        )
        board.begin(number)
        trackers = trackers_for(
            self._run.folder, board.specs[number], self._run.name, self._journal.began, number
        )
        end, _ = self._supervise(number, trackers)
        trackers.close(end.reason if isinstance(end, Ended) else Reason.COMPLETED)
        if isinstance(end, Trained):
            trial, metric = board.end(number), board.referee.metric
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
            if end.reason not in RETRYABLE or board.count_fault(number) > self._sweep.retries:
                return board.end(number, end.message)
        elif end.reason != Reason.PATH_FAILED:
            self._interrupt(end)
        board.leave(number)
        return trial

    def _export(self) -> Result | Ended:
        trials = self._board.trials
        if not (winner := self._board.winner):
            message = f"All {len(trials)} trials failed. The first: {trials[0].error}"
            return Ended(reason=Reason.TRIALS_FAILED, message=message)
        self._board.publish(Reason.EXPORTING)
        end, plan = self._supervise(winner.number, None)
        if isinstance(end, Ended):
            return end
        assert plan
        resumed = self._journal.attempt.first_step
        return result_of(plan, end).replace(
            resumed_from_step=resumed, best_trial=winner.number, trials=trials
        )

    def _supervise(self, number: int, trackers: Trackers | None) -> tuple[Trained | Ended, Plan | None]:
        """Without trackers the trial has ended, and runs only to export its best checkpoint."""
        assert self._tune
        spec, judged = self._board.specs[number], bool(self._sweep.asha)
        plan = replace(self._plan, spec=spec, trial=number, judged=judged, exports=trackers is None)
        supervisor = Supervisor(
            self._tune.launch,
            self._hardware,
            spec.limits,
            self._run.notice,
            partial(self._note, number, trackers),
            partial(self._board.lets_go_on, number),
        )
        try:
            end = supervisor.run(lambda: replace(plan, checkpoint=plan.checkpoints.latest()))
            if isinstance(end, Trained):
                self._board.validated(number, end.best)
            return end, supervisor.plan
        finally:
            supervisor.dismiss()

    def _note(self, number: int, trackers: Trackers | None, event: Event) -> None:
        match event:
            case Advanced() if trackers:
                self._board.advanced(number, event.progress)
            case Chosen():
                self._journal.chosen(event.execution)
            case Measured() if trackers:
                trackers.add(event.points)
                if event.best:
                    self._board.validated(number, event.best)
            case Saved():
                log.debug("Trial %d: Saved step %d.", number, event.checkpoint.step)
                self._board.saved(number, event.checkpoint.step)
            case Noticed():
                self._run.notice.give()  # one pod's eviction ends the attempt, so the others save too
            case Logged():
                level = event.level if trackers else logging.DEBUG
                logging.getLogger(event.logger).log(level, "Trial %d: %s", number, event.text)

    def _interrupt(self, end: Ended) -> None:
        self._interruption = self._interruption or end
        self._run.notice.give()
