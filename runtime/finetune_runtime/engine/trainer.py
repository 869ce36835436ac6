"""The loop: step, validate, save, and in the end export the best model."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np

from finetune_api.base import now
from finetune_api.reasons import Reason
from finetune_api.status import Execution, Progress, SavedCheckpoint
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import BatchSampler
from finetune_runtime.engine.checkpointer import Checkpointer, loss_not_finite
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.dataloader import StepLoader
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.evaluation import evaluate
from finetune_runtime.engine.events import (
    CheckpointSaved,
    MetricsLogged,
    Notify,
    PathChosen,
    ProgressUpdate,
    TrainResult,
)
from finetune_runtime.engine.export.stages import export
from finetune_runtime.engine.loss_buffer import LossBuffer
from finetune_runtime.engine.metrics import MetricsBuffer
from finetune_runtime.engine.model import build_task
from finetune_runtime.engine.network import NetworkMeter
from finetune_runtime.engine.pieces import StateDicts, load_checkpoint
from finetune_runtime.engine.save_interval import save_interval
from finetune_runtime.engine.selection.ladder import Ladder
from finetune_runtime.engine.step import Fault, StepExecutor
from finetune_runtime.run_folder.checkpoints import Best, Checkpoint, Validation, checkpoint_name
from finetune_runtime.run_folder.findings import Findings
from finetune_runtime.run_folder.metrics import curve_of
from finetune_runtime.storage.copies import fetch
from finetune_runtime.storage.errors import storage_errors
from finetune_runtime.tasks.base import Batch
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.pace import Pace

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.5
LOSS_WINDOW = 20
SHORT_STEP_SECONDS = 2
"""A step is not dropped before it has taken this long."""


class Trainer:
    """Every rank runs the same loop and makes the same decisions. Only the main rank writes and reports."""

    def __init__(
        self,
        config: TrainConfig,
        group: DistContext,
        notify: Notify,
        must_stop: Callable[[], bool],
        should_continue: Callable[[Validation], bool] = lambda _: True,
    ) -> None:
        self._should_continue = should_continue
        self._config, self._group, self._notify, self._must_stop = config, group, notify, must_stop
        self._training = config.spec.training
        with storage_errors():
            rows = fetch(config.rows_folder, config.encoded.files, config.model.scratch)
            self._train_rows, self._validation_rows = (
                ArrowDataset(rows, "train"),
                ArrowDataset(rows, "validation"),
            )
            self._sampler = BatchSampler(len(self._train_rows), self._training)
            self._total_steps = self._sampler.total_steps
            longest = int(self._train_rows.sizes.max())
            self._executor = StepExecutor(config, build_task(config, rows), group, self._total_steps, longest)
        writers = group.size if self._executor.sharded else 1
        self._checkpointer = Checkpointer(config, group.rank, writers)
        self._losses = LossBuffer(self._total_steps, group.device)
        share, slow = math.ceil(self._training.batch_size / group.size), self._executor.task.collates_slowly
        self._loader = StepLoader(self._micro_batches, self._total_steps, share, group.device, slow)
        self._ladder = Ladder(config, self._executor, group, self._train_rows, notify)
        self._execution = Execution(path="")
        self._network = NetworkMeter(group, enabled=group.size > 1 and not self._executor.sharded)
        self._history = MetricsBuffer(self._losses.values, self._executor.optimizer.learning_rate)

        self._step = 0
        self._validations: list[Validation] = []
        self._best: Best | None = None
        self._findings: Findings | None = None
        if config.checkpoint:
            self._resume(config.checkpoint)
        self._checkpointer.reserve(self._state(self._step))
        self._saved_step, self._pace = self._step, Pace()
        self._save_due = self._stopping = self._finished = False
        self._reported_at, self._reported_stage = -math.inf, Reason.PREPARING

    def run(self) -> TrainResult | None:
        """Trains to the end. Returns None if it was told to stop, once that step is saved."""
        if self._group.is_main:
            self._describe()
        self._ladder.climb(self._sampler, self._step)
        self._announce(self._ladder.execution)
        if self._executor.memory.settings.max_tokens:
            self._try_longest_rows()
        self._saved_at = time.monotonic()
        self._report(Reason.TRAINING)
        with closing(self._loader):
            self._train()
        self._report(Reason.STOPPING if self._stopping else Reason.VALIDATING, force=True)
        self._checkpointer.wait()
        return None if self._stopping else self._export()

    def _train(self) -> None:
        while True:
            if self._validation_due() and not self._stopping:
                self._validate()
            self._finished = not self._stopping and (
                self._step == self._total_steps or self._should_stop_early() or self._is_pruned()
            )
            ending = self._stopping or self._finished
            if self._save_due or (ending and self._step > self._saved_step):
                self._save()
            if ending:
                break
            self._take_step()

    def _take_step(self) -> None:
        executor, every = self._executor, self._config.spec.checkpoint
        while True:
            self._network.mark()
            self._step_began, self._gave_up = time.monotonic(), False
            fault = executor.backward(self._loader.take(self._step), self._step, self._gives_up)
            self._network.mark()
            overdue = self._group.is_main and 0 < self._save_interval() <= time.monotonic() - self._saved_at
            failed, self._stopping, overdue, dropped = self._group.any_rank(
                bool(fault), self._gave_up or self._must_stop(), overdue, self._gave_up
            )
            executor.gradients.wait()
            self._network.mark()
            if dropped:  # the weights have not changed
                return
            if not failed:
                break
            self._recover(fault)
        self._losses.record(executor.update(self._step))
        self._step += 1
        self._save_due = overdue or bool(every.every_steps and self._step % every.every_steps == 0)
        self._checkpointer.raise_if_failed()
        if scaling := self._network.end_step():
            self._announce(self._execution.replace(scaling=scaling))
        self._report(Reason.TRAINING)

    def _gives_up(self) -> bool:
        """A long step would use up a spot node's notice."""
        own = time.monotonic() - self._step_began > SHORT_STEP_SECONDS and self._must_stop()
        (self._gave_up,) = self._executor.agreed(own)
        return self._gave_up

    def _try_longest_rows(self) -> None:
        """So that memory runs out now, if at all, and not hours into the job."""
        executor, rows = self._executor, self._train_rows
        longest = np.argsort(-rows.sizes, kind="stable")[: self._training.batch_size]
        while True:
            fault = executor.backward(executor.micro_batches(rows, longest, 0)[:1], 0)
            (failed,) = self._group.any_rank(bool(fault))
            executor.gradients.wait()
            if not failed:
                return
            self._recover(fault)

    def _save_interval(self) -> int:
        return save_interval(self._config.spec, self._checkpointer.times)

    def _micro_batches(self, step: int) -> list[Batch]:
        return self._executor.micro_batches(
            self._train_rows, self._sampler.batch(step), self._sampler.epoch(step)
        )

    def _recover(self, fault: Fault) -> None:
        self._loader.close()  # the micro-batches may shrink
        self._ladder.recover(fault)
        self._announce(self._ladder.execution.replace(scaling=self._execution.scaling))

    def _announce(self, execution: Execution) -> None:
        earlier, self._execution = self._execution, execution
        if self._group.is_main:
            if execution.summary != earlier.summary:
                log.info("%s", execution.summary)
            if execution.memory and not earlier.memory:
                log.info("Memory: %s.", execution.memory.summary)
            if execution.caution and not earlier.caution:
                log.warning("%s", execution.caution)
            self._notify(PathChosen(execution=execution))

    def _validation_due(self) -> bool:
        done = bool(self._validations) and self._validations[-1].step == self._step
        if self._step == self._total_steps:
            return not (done and self._best)
        interval = self._training.validate_every_steps or self._sampler.steps_per_epoch
        return self._step > 0 and self._step % interval == 0 and not done

    def _validate(self) -> None:
        """Told to stop, it gives up, and the next attempt validates this step."""

        def must_stop() -> bool:
            self._report(Reason.VALIDATING)
            return self._must_stop()

        self._report(Reason.VALIDATING)
        evaluator, rows, spec = self._executor.task.evaluator(), self._validation_rows, self._config.spec
        outputs = evaluate(evaluator, rows, self._executor, self._group, must_stop, self._recover)
        if outputs is None:
            self._stopping = True
            return
        self._losses.known(wait=True)
        metrics = evaluator.metrics(outputs)
        if not math.isfinite(metrics["loss"]):
            raise loss_not_finite(self._step)

        earlier = [done for done in self._validations if done.step != self._step]
        self._validations = [*earlier, Validation(step=self._step, metrics=metrics)]
        if self._best is None or spec.merit(metrics) > spec.merit(self._best.metrics):
            name = checkpoint_name(self._step, self._config.attempt)
            self._best, self._save_due = Best(step=self._step, metrics=metrics, checkpoint=name), True
            if self._group.is_main:
                self._findings = evaluator.findings(outputs, rows)
        self._save_due |= self._step == self._total_steps or self._should_stop_early()
        if self._group.is_main:
            scored_as = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
            log.info("Validation at step %d: %s", self._step, scored_as)

    def _should_stop_early(self) -> bool:
        patience, best = self._training.early_stopping_patience, self._best
        return bool(
            patience and best and sum(done.step > best.step for done in self._validations) >= patience
        )

    def _is_pruned(self) -> bool:
        if not (self._config.asks_pruner and self._validations and self._validations[-1].step == self._step):
            return False
        return self._group.any_rank(self._group.is_main and not self._should_continue(self._validations[-1]))[
            0
        ]

    def _save(self) -> None:
        self._losses.known(wait=True)
        checkpoint = Checkpoint(
            fingerprint=self._config.encoded.fingerprint,
            name=checkpoint_name(self._step, self._config.attempt),
            step=self._step,
            time=now(),
            validations=self._validations,
            best=self._best,
            findings=self._findings,
            loss_scaler=self._executor.optimizer.loss_scale.state(),
        )

        def announce() -> None:
            interval = self._save_interval() or None
            saved = SavedCheckpoint(step=checkpoint.step, time=checkpoint.time, interval_seconds=interval)
            self._notify(CheckpointSaved(checkpoint=saved))

        self._checkpointer.start(checkpoint, self._state(checkpoint.step), announce)
        self._saved_step, self._saved_at, self._save_due = self._step, time.monotonic(), False

    def _resume(self, checkpoint: Checkpoint) -> None:
        with storage_errors():
            load_checkpoint(
                self._config.checkpoints.path / checkpoint.name, checkpoint, self._state(checkpoint.step)
            )
        self._findings = checkpoint.findings
        self._losses.resume_at(checkpoint.step)
        self._executor.optimizer.loss_scale.load_state(checkpoint.loss_scaler)
        self._step, self._validations, self._best = checkpoint.step, checkpoint.validations, checkpoint.best

    def _state(self, step: int) -> StateDicts:
        """After the last step the optimizer, two thirds of a checkpoint, is of no more use.

        A resume fails if a tensor is missing, so a new one must be optional for older checkpoints to load.
        """
        return {
            "model": self._executor.weights,
            "optimizer": self._executor.optimizer.tensors() if step < self._total_steps else {},
            "history": {"losses": self._losses.values[:step]},
        }

    def _export(self) -> TrainResult:
        assert self._best, "the last step is always validated"
        early, best, dtype = self._step < self._total_steps, self._best, None
        if self._group.is_main and self._should_stop_early() and early:
            log.info("Stopping early: no better model since step %d.", best.step)
        if self._config.exports:
            self._report(Reason.EXPORTING)
            with storage_errors():
                best, exported_in = export(
                    self._config,
                    self._executor,
                    self._group,
                    best,
                    self._score,
                    self._validation_rows,
                    self._findings,
                )
            dtype = str(exported_in).removeprefix("torch.")
        return TrainResult(
            steps=self._step, stopped_early=early, best=best, execution=self._execution, dtype=dtype
        )

    def _score(self) -> tuple[dict[str, float], Findings | None]:
        """Of the model as it is now. There is nothing to save, so an eviction does not wait for it."""

        def must_stop() -> bool:
            heartbeat.beat("scoring the export")
            return False

        executor, rows = self._executor, self._validation_rows
        evaluator = executor.task.evaluator()
        outputs = evaluate(
            evaluator, rows, executor, self._group, must_stop, lambda _: executor.memory.economize()
        )
        assert outputs is not None
        return evaluator.metrics(outputs), evaluator.findings(outputs, rows) if self._group.is_main else None

    def _report(self, stage: Reason, force: bool = False) -> None:
        clock = time.monotonic()
        due = force or stage != self._reported_stage or clock - self._reported_at >= REPORT_SECONDS
        if not (due and self._group.is_main):
            return
        self._reported_at, self._reported_stage = clock, stage
        known = self._losses.known(wait=force)
        step, total = self._step, self._total_steps
        if points := self._history.extend(known, self._validations, self._finished):
            self._notify(MetricsLogged(points=points, best=self._best))
        progress = Progress(
            step=step,
            total_steps=total,
            epoch=round(step / self._sampler.steps_per_epoch, 2),
            loss=round(self._losses.values[:known][-LOSS_WINDOW:].mean().item(), 4) if known else None,
            curve=curve_of(self._history.points),
            seconds_left=self._pace.seconds_left(step, total),
            micro_batch_size=self._executor.memory.rows if self._executor.memory.was_split else None,
            summary=f"{step}/{total}",
        )
        self._notify(ProgressUpdate(stage=stage, progress=progress))

    def _describe(self) -> None:
        log.info(
            "%s of %d, on %d %s process(es) in %s.",
            f"Resuming from step {self._step}" if self._step else "Starting at step 0",
            self._total_steps,
            self._group.size,
            "GPU" if self._group.device.type == "cuda" else "CPU",
            str(self._executor.dtype).removeprefix("torch."),
        )
