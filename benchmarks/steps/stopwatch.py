"""Times a contender's steps and what follows them."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks.processes import peak_memory
from benchmarks.steps.turns import wait_for_turn
from finetune_runtime.engine.devices import choose_dtype

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPE = choose_dtype("auto", DEVICE)
"""Ours, and the peers' too: emulated bf16 would hold them back."""
PROFILED_STEPS = 5


@dataclass(frozen=True)
class Rules:
    warm_up: int
    steps: int
    profile: str | None = None
    """A file for the kernels of a few more steps."""
    lock: int | None = None
    """See `turns`. With one, there is no save and no export, which would keep the others waiting."""
    warm_up_seconds: int = 0

    @property
    def untimed(self) -> int:
        """A data loader has run ahead during the wait for a turn, so the warm-up is repeated."""
        return self.warm_up * (1 if self.lock is None else 2)

    @property
    def total_steps(self) -> int:
        return self.untimed + self.steps + (PROFILED_STEPS if self.profile else 0)

    @property
    def batches(self) -> int:
        """On a GPU they repeat, so that no contender compiles or captures a new shape while it is timed."""
        return max(1, self.warm_up // 2) if DEVICE.type == "cuda" else self.total_steps


@dataclass
class Stopwatch:
    rules: Rules
    began: float = field(default_factory=time.perf_counter)
    taken: int = 0
    path: str = ""
    marks: dict[str, float] = field(default_factory=dict)
    _profiler: Any = None

    def mark(self, name: str) -> None:
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        self.marks[name] = time.perf_counter()

    def step(self) -> bool:
        """Whether that was the last."""
        rules = self.rules
        self.taken += 1
        if self.taken == rules.warm_up:
            self.mark("ready")
            if rules.lock is not None:
                signal.alarm(0)
                wait_for_turn(rules.lock)
        if self.taken == rules.untimed:
            self.mark("warm")
        if self.taken == rules.untimed + rules.steps:
            self.mark("done")
            if rules.profile:
                self._profiler = torch.profiler.profile()
                self._profiler.start()
        if rules.profile and self.taken == rules.total_steps:
            self.mark("profiled")
            self._profiler.stop()
        return self.taken == rules.total_steps

    def time(self, name: str, work: Callable[[], object]) -> None:
        self.mark(f"before {name}")
        work()
        self.mark(name)

    def write_profile(self) -> None:
        if self.rules.profile:
            rows = [
                (event.self_device_time_total or event.self_cpu_time_total, event.count, event.key)
                for event in self._profiler.key_averages()
                if event.device_type.name == DEVICE.type.upper() and not event.is_user_annotation
            ]
            rows.append((sum(row[0] for row in rows), sum(row[1] for row in rows), "in all"))
            lines = (
                f"{micros / PROFILED_STEPS / 1e3:8.3f} ms {count / PROFILED_STEPS:6.0f} x {name:.150}\n"
                for micros, count, name in sorted(rows, reverse=True)
            )
            Path(self.rules.profile).write_text("".join(lines))

    def figures(self) -> dict[str, Any]:
        marks = self.marks
        return {
            "path": self.path,
            "step": (marks["done"] - marks["warm"]) / self.rules.steps,
            "warm_up": marks["ready"] - self.began,
            "memory": torch.cuda.max_memory_reserved() if DEVICE.type == "cuda" else peak_memory(),
        } | {name: marks[name] - marks[f"before {name}"] for name in marks if f"before {name}" in marks}
