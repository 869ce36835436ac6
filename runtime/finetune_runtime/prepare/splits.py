"""Decides which preprocessed rows belong to which split, and measures them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from finetune_runtime.data.features.base import Target
from finetune_runtime.data.file import UNNAMED, bad_data
from finetune_runtime.data.holdout import hold_out
from finetune_runtime.data.sampler import Indices
from finetune_runtime.data.shards import Shards, write_shards
from finetune_runtime.prepare.ingest import RawSplit
from finetune_runtime.prepare.preprocess import DIGEST
from finetune_runtime.prepare.running_text import overlapping_blocks
from finetune_runtime.run_folder.dataset import DatasetStats, Lengths
from finetune_runtime.tasks.base import Task

FEW_ROWS, FEW_TOKENS = 50, 5000
"""On 50 rows, an accuracy of 0.8 may well be 0.7 or 0.9."""


def write_splits(
    folder: Path, task: Task, target: Target | None, raw: dict[str, RawSplit], shards: dict[str, list[Path]]
) -> DatasetStats:
    rows = Shards(path for paths in shards.values() for path in paths)
    lengths, targets = rows.column("length").to_numpy(), rows.column("targets").to_numpy()

    splits, skipped, start = dict[str, Indices](), dict[str, int](), 0
    for name, paths in shards.items():
        count = len(Shards(paths))
        splits[name] = start + np.flatnonzero(targets[start : start + count])
        skipped[name] = (
            count - len(splits[name]) + raw[name].skips.empty_rows + raw[name].skips.unlabelled_rows
        )
        if not len(splits[name]):
            problem = f"no row has anything to learn within its first {task.max_length} tokens."
            remedy = "Raise spec.training.maxLength, or check the columns."
            raise bad_data(raw[name].shown, f"{problem} {remedy}")
        start += count
    if "validation" not in splits:
        splits |= _hold_out(task, target, raw["train"], rows, splits["train"])

    for name, positions in splits.items():
        sizes = np.minimum(lengths[positions], task.max_length)
        index = pa.record_batch({"position": positions, "size": sizes, "targets": targets[positions]})
        write_shards(folder, name, [index], 0)

    ignored = [file for split in raw.values() for file in split.skips.files]
    unread = list(dict.fromkeys(name for split in raw.values() for name in split.skips.columns))
    classes = {
        name: _class_counts(target, rows, at) for name, at in splits.items() if target and target.class_names
    }
    has_tokens = task.default_max_length is not None
    return DatasetStats(
        rows={name: len(positions) for name, positions in splits.items()},
        truncated={name: int((lengths[at] > task.max_length).sum()) for name, at in splits.items()},
        skipped={name: skipped.get(name, 0) for name in splits},
        overlap=_overlap(task, rows, splits),
        ignored_files=len(ignored),
        first_ignored_file=next(iter(ignored), None),
        max_length=task.max_length if has_tokens else None,
        tokens=_measure(lengths[splits["train"]]) if has_tokens else None,
        labels=classes.get("train"),
        statistics=task.statistics or None,
        unlabelled=sum(split.skips.unlabelled_rows for split in raw.values()),
        unread_columns=unread,
        unvalidated_classes=[name for name, count in classes.get("validation", {}).items() if not count],
        few_validation_rows=len(splits["validation"]) < FEW_ROWS
        and bool(targets[splits["validation"]].sum() < FEW_TOKENS),
        notes=task.notes,
        doubts=[*(target.cautions if target else ()), *task.cautions, *_doubts(task, raw, unread)],
    )


def _hold_out(
    task: Task, target: Target | None, raw: RawSplit, rows: Shards, train: Indices
) -> dict[str, Indices]:
    strata = target.strata(rows.column(target.name).take(train)) if target else None
    classes = np.zeros_like(train) if strata is None else strata
    share, seed = task.spec.data.holdout, task.spec.training.seed
    digests = train if task.joins_rows else rows.column(DIGEST).to_numpy()[train]
    for groups in (digests, train):  # if all inputs are equal, the overlap says so
        if (mask := hold_out(groups, classes, np.ones_like(train), share, seed)).any():
            return {"train": train[~mask], "validation": train[mask]}
    raise bad_data(raw.shown, "there is too little to hold any out. Add data, or set spec.data.validation.")


def _overlap(task: Task, rows: Shards, splits: dict[str, Indices]) -> int:
    if task.joins_rows:
        return overlapping_blocks(rows, splits, task.processor.all_special_ids)
    digests = rows.column(DIGEST).to_numpy()
    return int(np.isin(digests[splits["validation"]], digests[splits["train"]]).sum())


def _doubts(task: Task, raw: dict[str, RawSplit], unread: list[str]) -> Iterator[str]:
    known = {
        name
        for column in task.spec.task_info.columns.values()
        if column.presence != "required"
        for name in column.known_names
    }
    if inputs := ", ".join(name for name in unread if name.lower() in known or name.startswith(UNNAMED)):
        yield f"Columns that may belong to the input, not read: {inputs}. See spec.data.columns."
    if others := raw["train"].skips.files_of_other_splits:
        yield f"Training files that are named as another split: {len(others):,}, such as {others[0]}."


def _class_counts(target: Target, rows: Shards, train: Indices) -> dict[str, int]:
    classes = target.classes_in(rows.column(target.name).take(train))
    counts = np.bincount(classes, minlength=len(target.class_names)).tolist()
    return dict(zip(target.class_names, counts, strict=True))


def _measure(lengths: Indices) -> Lengths:
    median, p95, longest = np.percentile(lengths, [50, 95, 100], method="higher").tolist()
    return Lengths(median=median, p95=p95, longest=longest, total=int(lengths.sum()))
