"""One trainer on one case, in a process of its own. All get the same rows in the same batches."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks.processes import peak_memory
from benchmarks.steps.cases import plan_in

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TRAINER_SETTINGS: dict[str, dict[str, Any]] = {
    "recipe": {},  # also padded to the maximum length
    "defaults": {},
    "bf16": {"bf16": True},
    "compiled": {"bf16": True, "torch_compile": True}
    | ({"torch_compile_mode": "reduce-overhead"} if DEVICE.type == "cuda" else {}),
}
SFT_PEERS = ("trl", "unsloth")


@dataclass
class Stopwatch:
    warm_up: int
    steps: int
    began: float = field(default_factory=time.perf_counter)
    taken: int = 0
    path: str = ""
    marks: dict[str, float] = field(default_factory=dict)

    def mark(self, name: str) -> None:
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        self.marks[name] = time.perf_counter()

    def step(self) -> bool:
        """Whether that was the last."""
        self.taken += 1
        if self.taken == self.warm_up:
            self.mark("warm")
        if last := self.taken == self.warm_up + self.steps:
            self.mark("done")
        return last

    def time_the_end(self, validate: Callable[[], object], export: Callable[[], object]) -> None:
        self.mark("validating")
        validate()
        self.mark("validated")
        export()
        self.mark("exported")

    def figures(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "step": (self.marks["done"] - self.marks["warm"]) / self.steps,
            "whole": self.marks["done"] - self.began,
            "save": self.marks["saved"] - self.marks["saving"],
            "validation": self.marks["validated"] - self.marks["validating"],
            "export": self.marks["exported"] - self.marks["validated"],
            "memory": torch.cuda.max_memory_reserved() if DEVICE.type == "cuda" else peak_memory(),
        }


def run_ours(plan: Any, watch: Stopwatch) -> None:
    from finetune_workloads.engine.group import Group
    from finetune_workloads.engine.loop import Loop
    from finetune_workloads.workers.tuning import keep_freed_memory

    if DEVICE.type == "cpu":
        keep_freed_memory()

    class TimedLoop(Loop):
        def _take_step(self) -> None:
            super()._take_step()
            self._stopping = watch.step()

        def _save(self) -> None:
            watch.mark("saving")
            super()._save()
            watch.mark("saved")

    loop = TimedLoop(plan, Group(0, 1, DEVICE), lambda _: None, lambda: False)
    loop.run()
    watch.path = loop._execution.summary if DEVICE.type == "cuda" else loop._execution.path
    # The export of an 8B model takes 80 GB of disk.
    is_large = sum(weight.numel() for weight in loop._learner.model.parameters()) > 2e9
    watch.time_the_end(loop._validate, (lambda: None) if is_large else loop._export)


def run_peer(name: str, plan: Any, watch: Stopwatch) -> None:
    import transformers

    from benchmarks.steps.peers import sft_trainer, trainer

    class Timing(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if watch.step():
                control.should_save = control.should_training_stop = True
                watch.mark("saving")

        def on_save(self, *_: Any, **__: Any) -> None:
            watch.mark("saved")

    steps = watch.warm_up + watch.steps
    peer = sft_trainer(plan, steps, name == "unsloth") if name in SFT_PEERS else trainer(plan, steps, name)
    peer.add_callback(Timing)
    peer.train()
    watch.time_the_end(peer.evaluate, peer.save_model)


def main() -> None:
    name, folder, warm_up, steps = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
    if name == "unsloth":
        os.environ["UNSLOTH_BLOCK_CUDAGRAPHS"] = "1"
        importlib.import_module("unsloth")  # it patches transformers, so it comes first
    plan = plan_in(folder)
    watch = Stopwatch(warm_up, steps)
    run_ours(plan, watch) if name == "ours" else run_peer(name, plan, watch)
    (folder / f"{name}.json").write_text(json.dumps(watch.figures()))


if __name__ == "__main__":
    main()
