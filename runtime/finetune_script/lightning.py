"""Live status, a save on eviction and resume for PyTorch Lightning: `attach(trainer)`, before `fit`."""

from __future__ import annotations

import math
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

import finetune_script as job
from finetune_script._client import client, in_a_job

_LOSS_SECONDS = 0.25  # reading a loss waits for the GPU


def attach(trainer: Trainer) -> None:
    if in_a_job():
        trainer.callbacks.append(FineTuneCallback())  # type: ignore[attr-defined]
        if checkpoint := job.latest_checkpoint():
            trainer.ckpt_path = checkpoint / "last.ckpt"


class FineTuneCallback(Callback):
    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        trainer.ckpt_path = None  # or a later `test` would load it again
        self._step, self._loss_read_at = trainer.global_step, -math.inf
        total = trainer.estimated_stepping_batches
        self._total = int(total) if 0 < total < math.inf else None

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if trainer.global_step == self._step:  # gradients are still accumulating
            return
        step = self._step = trainer.global_step
        if trainer.is_global_zero:
            job.report(step, self._total, self._loss(trainer, outputs))

        def anyone(flag: bool) -> bool:
            return trainer.strategy.reduce_boolean_decision(flag, all=False)

        if anyone(job.must_stop() or job.checkpoint_due(step)):
            self._save(trainer)
            if anyone(job.must_stop()):
                job.stop()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
        if trainer.is_global_zero and not trainer.sanity_checking:
            job.report(trainer.global_step, metrics=metrics)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        client().flush()

    def _loss(self, trainer: Trainer, outputs: Any) -> float | None:
        if not (outputs and "loss" in outputs) or time.monotonic() - self._loss_read_at < _LOSS_SECONDS:
            return None
        self._loss_read_at = time.monotonic()
        return float(outputs["loss"]) * trainer.accumulate_grad_batches

    def _save(self, trainer: Trainer) -> None:
        # The same path on every pod, which sharded strategies expect.
        folder = Path(trainer.strategy.broadcast(tempfile.mktemp(dir=client().scratch)))
        folder.mkdir(exist_ok=True)
        trainer.save_checkpoint(folder / "last.ckpt")
        if trainer.local_rank == 0 and not trainer.is_global_zero:
            job.save_checkpoint(folder, self._step, whole=False)
        trainer.strategy.barrier()
        if trainer.is_global_zero:
            job.save_checkpoint(folder, self._step)
        trainer.strategy.barrier()
        client().note_save()
        shutil.rmtree(folder, ignore_errors=True)
