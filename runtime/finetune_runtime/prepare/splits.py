"""Decides which preprocessed rows belong to which split, and measures them."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from finetune_runtime.data.features.base import Target
from finetune_runtime.data.file import bad_data
from finetune_runtime.data.sampler import Indices, stratified_holdout
from finetune_runtime.data.shards import Shards, write_shards
from finetune_runtime.prepare.ingest import RawSplit
from finetune_runtime.run_folder.dataset import DatasetStats, Lengths
from finetune_runtime.tasks.base import Task


def write_splits(
    folder: Path, task: Task, target: Target | None, raw: dict[str, RawSplit], shards: dict[str, list[Path]]
) -> DatasetStats:
    rows = Shards(path for paths in shards.values() for path in paths)
    lengths, targets = rows.column("length").to_numpy(), rows.column("targets").to_numpy()

    splits, skipped, start = dict[str, Indices](), dict[str, int](), 0
    for name, paths in shards.items():
        count = len(Shards(paths))
        splits[name] = start + np.flatnonzero(targets[start : start + count])
        skipped[name] = count - len(splits[name]) + raw[name].skips.empty_rows
        if not len(splits[name]):
            problem = f"no row has anything to learn within its first {task.max_length} tokens."
            remedy = "Raise spec.training.maxLength, or check the columns."
            raise bad_data(raw[name].source.path.uri, f"{problem} {remedy}")
        start += count
    if "validation" not in splits:
        strata = target.strata(rows.column(target.name).take(splits["train"])) if target else None
        splits |= _hold_out(task, raw["train"], splits["train"], strata)

    for name, positions in splits.items():
        sizes = np.minimum(lengths[positions], task.max_length)
        index = pa.record_batch({"position": positions, "size": sizes, "targets": targets[positions]})
        write_shards(folder, name, [index], 0)

    ignored = [file for split in raw.values() for file in split.skips.files]
    has_tokens = task.default_max_length is not None
    return DatasetStats(
        rows={name: len(positions) for name, positions in splits.items()},
        truncated={name: int((lengths[at] > task.max_length).sum()) for name, at in splits.items()},
        skipped={name: skipped.get(name, 0) for name in splits},
        overlap=_overlap(task, raw, splits),
        ignored_files=len(ignored),
        first_ignored_file=next(iter(ignored), None),
        max_length=task.max_length if has_tokens else None,
        tokens=_measure(lengths[splits["train"]]) if has_tokens else None,
        labels=_class_counts(target, rows, splits["train"]) if target and target.class_names else None,
        statistics=task.statistics or None,
    )


def _hold_out(task: Task, raw: RawSplit, rows: Indices, strata: Indices | None) -> dict[str, Indices]:
    strata = np.zeros_like(rows) if strata is None else strata
    mask = stratified_holdout(strata, task.spec.data.holdout, task.spec.training.seed)
    if not mask.any():
        problem = "there is too little to hold any out. Add data, or set spec.data.validation."
        raise bad_data(raw.source.path.uri, problem)
    return {"train": rows[~mask], "validation": rows[mask]}


def _overlap(task: Task, raw: dict[str, RawSplit], splits: dict[str, Indices]) -> int | None:
    digests = {name: np.frombuffer(split.digests, dtype=np.uint64) for name, split in raw.items()}
    if not task.joins_rows:
        together = np.concatenate(list(digests.values()))
        digests = {name: together[positions] for name, positions in splits.items()}
    return int(np.isin(digests["validation"], digests["train"]).sum()) if "validation" in digests else None


def _class_counts(target: Target, rows: Shards, train: Indices) -> dict[str, int]:
    classes = target.classes_in(rows.column(target.name).take(train))
    counts = np.bincount(classes, minlength=len(target.class_names)).tolist()
    return dict(zip(target.class_names, counts, strict=True))


def _measure(lengths: Indices) -> Lengths:
    median, p95, longest = np.percentile(lengths, [50, 95, 100], method="higher").tolist()
    return Lengths(median=median, p95=p95, longest=longest, total=int(lengths.sum()))
