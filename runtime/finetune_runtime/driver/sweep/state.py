"""Where every trial stands: kept in the run folder, and summed up for the job's status."""

import logging
import threading
from functools import partial
from typing import Any

from finetune_api.base import now
from finetune_api.reasons import Reason
from finetune_api.result import Trial
from finetune_api.status import BestTrial, Progress, SavedCheckpoint, Trials
from finetune_runtime.data.sampler import BatchSampler
from finetune_runtime.driver.recorder import AttemptRecorder
from finetune_runtime.driver.sweep.pruner import AshaPruner
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.run_folder.checkpoints import Validation
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.trials import TrialRecord
from finetune_runtime.utils.pace import Pace

log = logging.getLogger(__name__)


class SweepState:
    """Each running trial calls it from a thread of its own."""

    def __init__(self, config: TrainConfig, recorder: AttemptRecorder) -> None:
        self._folder, self._fingerprint, self._recorder = (
            RunFolder(config.run_folder),
            config.encoded.fingerprint,
            recorder,
        )
        self._lock = threading.RLock()
        spec, sweep = config.spec, config.spec.sweep
        assert sweep
        self.metric = sweep.metric or spec.best_by
        self._merit = partial(spec.merit, by=self.metric, direction=sweep.direction)
        self._pruner, self._pace = AshaPruner(sweep.asha), Pace()
        self.prunes = bool(sweep.asha)
        drawn = dict(enumerate(config.spec.trials(), 1))
        self.specs = {number: spec for number, (_, spec) in drawn.items()}
        self._totals = {
            number: BatchSampler(config.encoded.dataset.rows["train"], spec.training).total_steps
            for number, spec in self.specs.items()
        }
        self._records = {
            number: TrialRecord(trial=Trial(number=number, settings=settings))
            for number, (settings, _) in drawn.items()
        } | {record.trial.number: record for record in self._folder.trials.records()}
        if all(trial.state == "failed" for trial in self.trials):  # someone is trying again
            for number in self._records:
                self._change(number, state="unfinished", error=None)
                self._write(number, faults=0)
        for number, record in self._records.items():
            for count, validation in enumerate(record.judged, 1):
                self._pruner.should_continue(count, self._merit(validation.metrics)[0])
            if record.trial.state == "unfinished" and record.revision:
                latest = self._folder.checkpoints(self._fingerprint, number).latest()
                self._change(number, steps=latest.step if latest else 0)
        self._saved = {trial.number: trial.steps for trial in self.trials}
        self._running: dict[int, Progress | None] = {}
        self.report_progress()

    @property
    def trials(self) -> list[Trial]:
        return [record.trial for record in self._records.values()]

    @property
    def winner(self) -> Trial | None:
        return self._best_of([trial for trial in self.trials if trial.has_model])

    def begin(self, number: int) -> None:
        with self._lock:
            self._running[number] = None
            self._write(number)
            self.report_progress()

    def advanced(self, number: int, progress: Progress) -> None:
        with self._lock:
            self._running[number] = progress
            self._change(number, steps=progress.step)
            self.report_progress()

    def validated(self, number: int, best: Validation) -> None:
        with self._lock:
            self._change(number, best_step=best.step, metrics=best.metrics)

    def saved(self, number: int, step: int) -> None:
        with self._lock:
            self._saved[number] = step
            self._recorder.saved(SavedCheckpoint(step=sum(self._saved.values()), time=now()))

    def should_continue(self, number: int, validation: Validation) -> bool:
        """A trial that resumes asks again, and gets the same answer."""
        with self._lock:
            record = self._records[number]
            if record.stop_step is None and all(seen.step < validation.step for seen in record.judged):
                goes_on = self._pruner.should_continue(
                    len(record.judged) + 1, self._merit(validation.metrics)[0]
                )
                stop_step = None if goes_on else validation.step
                self._write(number, judged=[*record.judged, validation], stop_step=stop_step)
            return self._records[number].stop_step != validation.step

    def count_fault(self, number: int) -> int:
        with self._lock:
            return self._write(number, faults=self._records[number].faults + 1).faults

    def end(self, number: int, error: str | None = None) -> Trial:
        """Only the best trial so far keeps its checkpoints."""
        with self._lock:
            before = self.winner
            state = (
                "failed" if error else "completed" if self._records[number].stop_step is None else "stopped"
            )
            self._change(number, state=state, error=error)
            trial = self._write(number).trial
            self.leave(number)
            winner = self.winner
        for loser in {number, before.number if before else number} - {winner and winner.number}:
            self._folder.checkpoints(self._fingerprint, loser).clear()
        return trial

    def leave(self, number: int) -> None:
        with self._lock:
            self._running.pop(number, None)
            self.report_progress()

    def report_progress(self, stage: Reason = Reason.TRAINING) -> None:
        trials, best = self.trials, self._best_of(self.trials)
        ended = [trial.state for trial in trials if trial.state != "unfinished"]
        step = sum(trial.steps for trial in trials)
        total = sum(self._totals[t.number] if t.state == "unfinished" else t.steps for t in trials)
        oldest = next(filter(None, self._running.values()), None)
        progress = Progress(
            step=step,
            total_steps=total,
            loss=oldest.loss if oldest else None,
            curve=oldest.curve if oldest else None,
            seconds_left=self._pace.seconds_left(step, total),
            summary=f"{len(ended)}/{len(trials)} trials",
        )
        counts = Trials(
            total=len(trials),
            running=len(self._running),
            done=len(ended) - ended.count("failed"),
            stopped=ended.count("stopped"),
            failed=ended.count("failed"),
            best=BestTrial(number=best.number, settings=best.settings, metrics=best.metrics or {})
            if best
            else None,
        )
        self._recorder.advance(stage, progress, counts)

    def _best_of(self, trials: list[Trial]) -> Trial | None:
        """Of equals, the first."""
        scored = (trial for trial in trials if trial.metrics and trial.state != "failed")
        return max(scored, key=lambda trial: self._merit(trial.metrics or {}), default=None)

    def _change(self, number: int, **changes: Any) -> None:
        record = self._records[number]
        self._records[number] = record.replace(trial=record.trial.replace(**changes))

    def _write(self, number: int, **changes: Any) -> TrialRecord:
        record = self._records[number].replace(revision=self._records[number].revision + 1, **changes)
        self._folder.trials.write(record)
        self._records[number] = record
        return record
