"""Live status, a save on eviction and resume for transformers.Trainer: `attach(trainer)`, before `train`."""

from __future__ import annotations

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

import finetune_script as job
from finetune_script._client import client, in_a_job

_BEST = "best"


def attach(trainer: Trainer) -> None:
    if not in_a_job():
        return
    trainer.add_callback(FineTuneCallback(trainer.accelerator))
    if checkpoint := job.latest_checkpoint():
        if (checkpoint / _BEST).exists() and trainer.is_local_process_zero():
            state = json.loads((checkpoint / "trainer_state.json").read_text())
            shutil.copytree(checkpoint / _BEST, state["best_model_checkpoint"], dirs_exist_ok=True)
        trainer.train = functools.partial(trainer.train, resume_from_checkpoint=str(checkpoint))  # type: ignore[method-assign]


class FineTuneCallback(TrainerCallback):
    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator
        self._saves_for_us = False

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            job.report(state.global_step, state.max_steps)
        wanted = self._anyone(job.must_stop() or job.checkpoint_due(state.global_step))
        self._saves_for_us = wanted and not control.should_save
        control.should_save |= wanted

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if state.is_world_process_zero:
            scores = {
                name.removeprefix("eval_"): value
                for name, value in logs.items()
                if name.startswith("eval_") and not name.endswith(("runtime", "_per_second"))
            }
            job.report(
                state.global_step, loss=float(logs["loss"]) if "loss" in logs else None, metrics=scores
            )

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        folder = Path(args.output_dir, f"checkpoint-{step}")
        self._accelerator.wait_for_everyone()
        if state.is_local_process_zero and not state.is_world_process_zero:
            job.save_checkpoint(folder, step, whole=False)
        self._accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            if args.load_best_model_at_end and state.best_model_checkpoint:
                client().upload("/checkpoint/put", Path(state.best_model_checkpoint), f"{_BEST}/", step=step)
            job.save_checkpoint(folder, step)
        client().note_save()
        if self._anyone(job.must_stop()):
            job.stop()
        if self._saves_for_us and state.is_local_process_zero and str(folder) != state.best_model_checkpoint:
            shutil.rmtree(folder, ignore_errors=True)
        self._saves_for_us = False

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        client().flush()

    def _anyone(self, flag: bool) -> bool:
        return bool(self._accelerator.reduce(torch.tensor(int(flag), device=self._accelerator.device), "sum"))
