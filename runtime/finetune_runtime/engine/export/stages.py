"""The export as a whole. All ranks score the model and write its samples, and the main one stores it."""

from collections.abc import Callable
from typing import Any

import torch

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.export.folder import write_export
from finetune_runtime.engine.export.rounding import Metrics, settle_dtype
from finetune_runtime.engine.pieces import load_checkpoint
from finetune_runtime.engine.step import StepExecutor
from finetune_runtime.run_folder.checkpoints import Best
from finetune_runtime.run_folder.findings import Findings
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.records import write_record


def export(
    config: TrainConfig,
    executor: StepExecutor,
    group: DistContext,
    best: Best,
    validate: Callable[[], tuple[Metrics, Findings | None]],
    rows: ArrowDataset,
    findings: Findings | None,
) -> tuple[Best, torch.dtype]:
    """Returns `best` with the score of the model that was written, and that model's dtype."""
    group.any_rank(False)  # the main rank has committed the last checkpoint
    if (checkpoint := config.checkpoints.read(best.checkpoint)) is None:
        raise OSError(f"the best checkpoint, {best.checkpoint}, is damaged")
    executor.path, is_restored = executor.plain, False
    rounded_findings: Findings | None = None

    def restore() -> None:
        nonlocal is_restored
        load_checkpoint(config.checkpoints.path / best.checkpoint, checkpoint, {"model": executor.weights})
        executor.path.refresh()
        is_restored = True

    def best_model() -> tuple[Any, torch.dtype]:
        if not is_restored:
            restore()
        return executor.model, executor.dtype

    def score() -> Metrics:
        nonlocal rounded_findings
        metrics, rounded_findings = validate()
        return metrics

    dtype, metrics = settle_dtype(executor, best.metrics, restore, score)
    if dtype != torch.float32:
        best, findings = best.replace(metrics=metrics), rounded_findings
    if group.is_main or executor.sharded:
        findings = executor.task.evaluator().final_findings(best_model, rows, executor.agreed) or findings
    if group.is_main:
        write_export(config, executor, checkpoint, best, dtype)
        if findings:
            write_record(RunFolder(config.run_folder).findings, findings)
    return best, dtype
