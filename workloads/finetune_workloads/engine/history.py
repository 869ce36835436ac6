"""metrics.jsonl, made anew from each checkpoint so that a resume neither repeats nor loses a line."""

import json
from collections.abc import Callable
from math import ceil

from torch import Tensor

from finetune_api.base import Json
from finetune_workloads.runs.checkpoints import Checkpoint

MAX_POINTS = 1000


def history_lines(checkpoint: Checkpoint, losses: Tensor, learning_rate: Callable[[int], float]) -> bytes:
    """`losses` has a place for every step of the job. A long job's are averaged over equal windows."""
    window = ceil(len(losses) / MAX_POINTS)
    lines: list[Json] = []
    for start in range(0, checkpoint.step, window):
        step = min(start + window, checkpoint.step)
        loss = losses[start:step].mean().item()
        lines.append({"step": step, "loss": loss, "learningRate": learning_rate(step - 1)})
    lines += [{"step": done.step, "validation": done.metrics} for done in checkpoint.validations]
    lines.sort(key=lambda line: line["step"])
    return "".join(json.dumps(line) + "\n" for line in lines).encode()
