"""One trainer on one case, in a process of its own. All get the same rows in the same batches."""

import importlib
import json
import logging
import math
import os
import signal
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks.steps.cases import config_in
from benchmarks.steps.stopwatch import DEVICE, DTYPE, Rules, Stopwatch
from benchmarks.steps.turns import end_turn
from finetune_runtime.data.sampler import BatchSampler, Indices
from finetune_runtime.utils.logs import capture_own

BF16 = torch.bfloat16 == DTYPE
TRAINER_SETTINGS: dict[str, dict[str, Any]] = {
    "recipe": {},  # also padded to the maximum length
    "defaults": {},
    "tuned": {"bf16": BF16},  # for images, also channels-last and loader processes
    "compiled": {"bf16": BF16, "torch_compile": True}
    | ({"torch_compile_mode": "reduce-overhead"} if DEVICE.type == "cuda" else {}),
}
SFT_PEERS = ("trl", "unsloth", "unsloth-graphs")


def repeating(sampler: BatchSampler, batches: int) -> BatchSampler:
    class Repeating(BatchSampler):
        def batch(self, step: int) -> Indices:
            return sampler.batch(step % batches)

    return Repeating(sampler.rows, sampler.training)


def run_ours(config: Any, watch: Stopwatch) -> None:
    from finetune_runtime.engine.distributed import DistContext
    from finetune_runtime.engine.selection import ladder, rungs
    from finetune_runtime.engine.trainer import Trainer
    from finetune_runtime.utils.startup import keep_freed_memory

    if DEVICE.type == "cpu":
        keep_freed_memory()
    if watch.rules.lock is not None:  # the others' warm-up would decide which path is found to be faster
        ladder.TIMED_DEVICES.clear()
        rungs.SECONDS_OF_LAUNCHES = math.inf

    class TimedTrainer(Trainer):
        def _take_step(self) -> None:
            super()._take_step()
            self._stopping = watch.step()

        def _save(self) -> None:
            if watch.rules.lock is None:
                watch.time("save", super()._save)

    trainer = TimedTrainer(config, DistContext(0, 1, DEVICE), lambda _: None, lambda: False)
    trainer._sampler = repeating(trainer._sampler, watch.rules.batches)
    trainer.run()
    watch.path = trainer._execution.summary if DEVICE.type == "cuda" else trainer._execution.path
    trainer._stopping = False
    watch.time("validation", trainer._validate)
    # The export of an 8B model takes 80 GB of disk.
    if (
        watch.rules.lock is None
        and sum(weight.numel() for weight in trainer._executor.model.parameters()) < 2e9
    ):
        watch.time("export", trainer._export)


def run_peer(name: str, config: Any, watch: Stopwatch) -> None:
    import transformers

    from benchmarks.steps.peers import sft_trainer, trainer

    rules = watch.rules

    class Timing(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if watch.step():
                control.should_save, control.should_training_stop = rules.lock is None, True
                watch.mark("before save")

        def on_save(self, *_: Any, **__: Any) -> None:
            watch.mark("save")

    peer = sft_trainer(config, rules, name) if name in SFT_PEERS else trainer(config, rules, name)
    peer.add_callback(Timing)
    peer.train()
    if rules.lock is None or not name.startswith(("compiled", "unsloth")):  # those would compile again
        watch.time("validation", peer.evaluate)
    if rules.lock is None:
        watch.time("export", peer.save_model)


def main() -> None:
    name, folder, rules = sys.argv[1], Path(sys.argv[2]), Rules(**json.loads(sys.argv[3]))
    signal.alarm(rules.warm_up_seconds)
    if name == "unsloth-graphs":
        os.environ["UNSLOTH_BLOCK_CUDAGRAPHS"] = "1"
    if name.startswith("unsloth"):
        os.chdir(folder)  # it writes its code there
        importlib.import_module("unsloth")  # it patches transformers, so it comes first
    capture_own(logging.StreamHandler())
    config = config_in(folder)
    watch = Stopwatch(rules)
    run_ours(config, watch) if name == "ours" else run_peer(name, config, watch)
    if rules.lock is not None:
        end_turn(rules.lock)
    watch.write_profile()
    (folder / f"{name}.json").write_text(json.dumps(watch.figures()))


if __name__ == "__main__":
    main()
