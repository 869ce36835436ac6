"""Checks on this machine's device that the fast paths train as the plain one does. It needs no network.

    python -m benchmarks.fast_paths

On a GPU that includes CUDA graphs, which no test of the suite can reach.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.steps.cases import CASES, Case, write_case
from benchmarks.steps.contenders import DEVICE, plan_in
from finetune_workloads.data.order import Order
from finetune_workloads.engine.building import task_of
from finetune_workloads.engine.group import Group
from finetune_workloads.engine.learner import Learner
from finetune_workloads.logs import capture_libraries
from finetune_workloads.runs.split import Split

SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "vocab_size": 500,
}
CLASSIFY = Case("text-classification", "bert", 16, 64, (12, 0.6), SMALL)
CHECKED = {
    **{
        name: replace(CLASSIFY, architecture=name) for name in ("bert", "distilbert", "roberta", "modernbert")
    },
    "bert masked": replace(CLASSIFY, task="masked-lm"),
    "gpt2": replace(CLASSIFY, task="causal-lm", architecture="gpt2"),
    "llama lora": replace(CLASSIFY, task="sft", architecture="llama", lengths=(24, 0.4), lora=True),
    "resnet": replace(
        CASES["resnet-jpeg"], batch_size=4, config={"hidden_sizes": [16, 32], "depths": [1, 1]}
    ),
}
TOLERANCES = {"fp32": 2e-3, "bf16": 5e-2}


class Subject:
    def __init__(self, plan: Any, plain: bool = False, dropout: float = 0) -> None:
        self.split = Split(plan.rows_folder.path, "train")
        self.order = Order(len(self.split), plan.spec.training)
        self.learner = Learner(plan, task_of(plan, plan.rows_folder.path), Group(0, 1, DEVICE), 10, plain)
        for layer in self.learner.model.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = dropout

    def gradient(self, step: int, rows_of: int | None = None) -> torch.Tensor:
        assert self.learner.backward(
            self.split, self.order.batch(step if rows_of is None else rows_of), step, 0
        )
        return torch.cat([weight.grad.flatten() for weight in self.learner.weights.values()])

    def gradients(self, steps: range) -> torch.Tensor:
        found = []
        for step in steps:
            found.append(self.gradient(step))
            self.learner.optimizer.update(step)
        return torch.stack(found)


def distance(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def findings(plan: Any, tolerance: float) -> Iterator[tuple[str, bool]]:
    plain, fast = Subject(plan, plain=True), Subject(plan)
    error = distance(fast.gradients(range(6)), plain.gradients(range(6)))
    yield f"{fast.learner.passes}: gradients of 6 steps within {error:.0e}", error < tolerance
    fast.learner.split_further()
    yield "split", distance(fast.gradient(6), plain.gradient(6)) < tolerance

    # A resumed job meets its first shapes at other steps than an unbroken one did.
    unbroken, resumed = Subject(plan, dropout=0.3), Subject(plan, dropout=0.3)
    fourth = [unbroken.gradient(step) for step in range(4)][-1]
    yield "resume", distance(resumed.gradient(3), fourth) < tolerance / 10
    if any(isinstance(layer, torch.nn.Dropout) for layer in unbroken.learner.model.modules()):
        yield "new dropout each step", distance(unbroken.gradient(4, rows_of=3), fourth) > tolerance


def main() -> None:
    os.environ["FINETUNE_CUDA_GRAPHS"] = "1"
    capture_libraries()
    passed = True
    for name, case in CHECKED.items():
        with tempfile.TemporaryDirectory() as scratch:
            spec = write_case(case, Path(scratch))
            for precision, tolerance in TOLERANCES.items():
                spec["training"]["precision"] = precision
                (Path(scratch) / "spec.json").write_text(json.dumps(spec))
                found = dict(findings(plan_in(Path(scratch)), tolerance))
                passed &= all(found.values())
                print(
                    f"{name}, {precision}:",
                    "; ".join(f"{what} {'ok' if ok else 'FAILED'}" for what, ok in found.items()),
                )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
