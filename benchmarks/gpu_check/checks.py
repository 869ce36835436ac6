"""python -m benchmarks.gpu_check.checks PART NAME: one check, alone, since a fault may spoil a process.

Each takes the highest rung that the device has, whether that pays or not.
"""

import gc
import json
import logging
import math
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.gpu_check.parts import CHECKS, Check
from benchmarks.steps.cases import config_in, write_case
from benchmarks.steps.stopwatch import DEVICE
from finetune_api.job import API_VERSION, KIND
from finetune_runtime.driver.step_down import execution_record_so_far
from finetune_runtime.engine import trainer
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.memory.cards import CARDS, Card
from finetune_runtime.engine.memory.estimate import Estimator
from finetune_runtime.engine.model import loader_of
from finetune_runtime.engine.selection import ladder, rungs
from finetune_runtime.engine.trainer import Trainer
from finetune_runtime.run_folder.execution import RUNGS
from finetune_runtime.utils.logs import capture_libraries

STEPS = 12
TOLERANCE = 0.02
"""Of each step's loss."""
_DROPOUTS = ("dropout", "dropout_prob", "_pdrop")


def losses_of(config: Any, stop_at: int | None = None) -> tuple[list[float], Any]:
    """With the last word on the path."""
    events: list[Any] = []
    looks = iter(range(1, 10**9))
    Trainer(config, DistContext(0, 1, DEVICE), events.append, lambda: next(looks) == stop_at).run()
    points = [point for event in events if event.kind == "metrics" for point in event.points]
    execution = [event.execution for event in events if event.kind == "path_chosen"][-1]
    return [point.loss for point in points if point.loss is not None], execution


def require_top_rung(execution: Any) -> None:
    top = [rung for rung in RUNGS if not rungs.why_not_on(DEVICE, rung)][-1]
    if execution.path != top or "failed" in (execution.reason or ""):
        raise SystemExit(execution.summary)


def require_close(found: list[float], expected: list[float]) -> str:
    error = np.abs(np.array(found) / expected - 1).max()
    if not error <= TOLERANCE:
        raise SystemExit(f"A step's loss is off by {error:.1%}: {found} against {expected}")
    return f"{len(found)} losses within {error:.2%}"


def against_plain(folder: Path) -> str:
    """The self-check's comparison, with dropout, and then whole steps, without."""
    _, execution = losses_of(config_in(folder), stop_at=2)
    require_top_rung(execution)
    file = folder / "model/config.json"
    settings = json.loads(file.read_text())
    file.write_text(json.dumps(settings | {name: 0.0 for name in settings if name.endswith(_DROPOUTS)}))
    found, execution = losses_of(config := config_in(folder))
    require_top_rung(execution)
    spec = config.spec.replace(training=config.spec.training.replace(optimize="none"))
    expected, _ = losses_of(replace(config_in(folder), spec=spec))
    return f"{execution.path}, {require_close(found, expected)}"


def resumed(folder: Path) -> str:
    expected, _ = losses_of(config_in(folder))
    losses_of(config := replace(config_in(folder), cache_key="key"), stop_at=5)
    config = replace(
        config,
        attempt=2,
        checkpoint=config.checkpoints.latest(),
        execution_record=execution_record_so_far(config),
    )
    found, execution = losses_of(config)
    require_top_rung(execution)
    return f"{execution.path}, from step {config.checkpoint.step}, {require_close(found, expected)}"


def against_estimate(folder: Path) -> str:
    """A step's peak of memory, with no more to use than an L4 has."""
    card, config, peaks = CARDS["nvidia-l4"], config_in(folder), []
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(1, card.memory / Card.of(DEVICE).memory))
    events: list[Any] = []

    def must_stop() -> bool:
        peaks.append(torch.cuda.max_memory_allocated())
        torch.cuda.reset_peak_memory_stats()
        return len(peaks) == 2

    with patch.object(Card, "of", lambda _: card), patch.object(trainer, "SHORT_STEP_SECONDS", math.inf):
        Trainer(config, DistContext(0, 1, DEVICE), events.append, must_stop).run()
    execution = [event.execution for event in events if event.kind == "path_chosen"][-1]
    longest = config.encoded.dataset.tokens.longest
    estimator = Estimator(config.spec, loader_of(config), card, 1, longest)
    taken = execution.memory.replace(max_tokens=execution.memory.max_tokens // longest * longest)
    estimate, peak = estimator.peak(taken).total, peaks[-1]
    said = f"{execution.path}, {execution.memory.summary}: {peak / 2**30:.1f} GiB"
    said += f", estimated at {estimate / 2**30:.1f}"
    if execution.memory != estimator.choose() or abs(estimate / peak - 1) > 0.1:
        raise SystemExit(said)
    return said


def whole_run(folder: Path) -> str:
    """As a user has it: the stopwatch decides here."""
    job = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "check"}}
    (folder / "job.yaml").write_text(
        json.dumps(job | {"spec": json.loads((folder / "spec.json").read_text())})
    )
    command = [sys.executable, "-m", "finetune", "run", folder / "job.yaml", "--run-dir", folder / "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or "path failed" in done.stderr or not (folder / "run/report.html").exists():
        raise SystemExit(done.stderr)
    return json.dumps(json.loads((folder / "run/result.json").read_text())["execution"])


def run(part: str, check: Check) -> str:
    capture_libraries(logging.StreamHandler())
    rungs.SECONDS_WORTH_COMPILING = math.inf if part == "memory" else 0
    ladder.LEAST_GAIN = dict.fromkeys(RUNGS, 0)
    with tempfile.TemporaryDirectory() as scratch:
        training = {"maxSteps": STEPS, "learningRate": 1e-3} | check.training
        write_case(check.case, Path(scratch), {"training": training, "model": check.model})
        return {"resume": resumed, "memory": against_estimate, "run": whole_run}.get(part, against_plain)(
            Path(scratch)
        )


if __name__ == "__main__":
    print(run(sys.argv[1], CHECKS[sys.argv[1]][sys.argv[2]]))
