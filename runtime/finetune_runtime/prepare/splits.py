"""Decides which encoded rows train and which validate, and measures both."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from finetune_runtime.data.columns import bad_data
from finetune_runtime.data.sampler import Indices, stratified_holdout
from finetune_runtime.data.shards import Shards, write_shards
from finetune_runtime.prepare.ingest import RawSplit
from finetune_runtime.run_folder.dataset import DatasetStats, Lengths, RowCounts
from finetune_runtime.tasks import Task


def write_splits(
    folder: Path, task: Task, raw_splits: list[RawSplit], shards: list[list[Path]]
) -> DatasetStats:
    rows = Shards(path for paths in shards for path in paths)
    lengths, targets = rows.column("length"), rows.column("targets")
    classes = rows.column("label") if task.labels else np.zeros(len(rows), dtype=np.int64)

    usable, skipped, start = [], [], 0
    for raw, paths in zip(raw_splits, shards, strict=True):
        count = len(Shards(paths))
        usable.append(start + np.flatnonzero(targets[start : start + count]))
        skipped.append(count - len(usable[-1]) + raw.skips.empty_rows)
        if not len(usable[-1]):
            problem = f"no row has anything to learn within its first {task.max_length} tokens."
            raise bad_data(raw.source, f"{problem} Raise spec.training.maxLength, or check the columns.")
        start += count
    train, validation = usable if len(usable) == 2 else _hold_out(task, raw_splits[0], usable[0], classes)

    for name, positions in (("train", train), ("validation", validation)):
        sizes = np.minimum(lengths[positions], task.max_length)
        index = pa.record_batch({"position": positions, "size": sizes, "targets": targets[positions]})
        write_shards(folder, name, [index], 0)

    ignored = [file for raw in raw_splits for file in raw.skips.files]
    has_tokens = task.default_max_length is not None
    counts = np.bincount(classes[train], minlength=len(task.labels)).tolist()
    cut = lengths > task.max_length
    return DatasetStats(
        rows=RowCounts(train=len(train), validation=len(validation)),
        truncated=RowCounts(train=int(cut[train].sum()), validation=int(cut[validation].sum())),
        skipped=RowCounts(train=skipped[0], validation=sum(skipped[1:])),
        overlap=_overlap(task, raw_splits, train, validation),
        ignored_files=len(ignored),
        first_ignored_file=next(iter(ignored), None),
        max_length=task.max_length if has_tokens else None,
        tokens=_measure(lengths[train]) if has_tokens else None,
        labels=dict(zip(task.labels, counts, strict=True)) if task.labels else None,
    )


def _hold_out(task: Task, raw: RawSplit, rows: Indices, classes: Indices) -> list[Indices]:
    mask = stratified_holdout(classes[rows], task.spec.data.holdout, task.spec.training.seed)
    if not mask.any():
        raise bad_data(
            raw.source, "there is too little to hold any out. Add data, or set spec.data.validation."
        )
    return [rows[~mask], rows[mask]]


def _overlap(task: Task, raw_splits: list[RawSplit], train: Indices, validation: Indices) -> int | None:
    digests = [np.frombuffer(raw.digests, dtype=np.uint64) for raw in raw_splits]
    if not task.joins_rows:
        together = np.concatenate(digests)
        digests = [together[train], together[validation]]
    return int(np.isin(digests[1], digests[0]).sum()) if len(digests) == 2 else None


def _measure(lengths: Indices) -> Lengths:
    median, p95, longest = np.percentile(lengths, [50, 95, 100], method="higher").tolist()
    return Lengths(median=median, p95=p95, longest=longest, total=int(lengths.sum()))
