"""How much arithmetic a step needs, and how much the device can do."""

import time
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.steps.contenders import DEVICE, plan_in
from finetune_workloads.data.order import Chance, Order
from finetune_workloads.engine.building import model_to_train, task_of
from finetune_workloads.engine.group import Group
from finetune_workloads.runs.split import Split


def peak_per_second() -> float:
    size = 8192 if DEVICE.type == "cuda" else 2048
    matrix, best = torch.randn(size, size, dtype=torch.bfloat16, device=DEVICE), 0.0
    for _ in range(10):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = max(best, 2 * size**3 / (time.perf_counter() - began))
    return best


def needed_per_step(folder: Path, steps: range) -> float:
    """Without padding or unused logits: counted on a row of the steps' mean length."""
    plan = plan_in(folder)
    task, split = task_of(plan, plan.rows_folder.path), Split(plan.rows_folder.path, "train")
    order = Order(len(split), plan.spec.training)
    tokens = np.mean([split.sizes[order.batch(step)].sum() for step in steps])
    row = np.abs(split.sizes - tokens / plan.spec.training.batch_size).argmin(keepdims=True)
    model = model_to_train(plan, task, Group(0, 1, torch.device("cpu")), torch.float32, sharded=False)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        task.loss(model, task.collate(split.take(row), Chance(0, 0, row))).backward()
    return float(counter.get_total_flops() * tokens / split.sizes[row[0]])
