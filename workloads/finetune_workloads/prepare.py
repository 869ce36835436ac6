"""Reads, checks and encodes a job's inputs. `finetune check` is this and nothing more."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import transformers

from finetune_workloads.inputs import Inputs
from finetune_workloads.models import ModelSource, max_length_for
from finetune_workloads.runs.encoded import Dataset, Encoded, Prepared, RowCounts, fingerprint_of
from finetune_workloads.tasks import TASKS, Task

_ROWS_AT_A_TIME = 4096


def prepare(inputs: Inputs, revision: str | None = None) -> Prepared:
    """`revision` is the commit that the run is pinned to already."""
    spec, sources = inputs.spec, inputs.checksums
    task = TASKS[spec.task]
    examples = task.read(inputs)

    source = ModelSource(spec.model, inputs.model_folder(), revision or spec.model.revision).pinned()
    config = source.load(transformers.AutoConfig)
    if not task.supports(config):
        raise source.unusable(f"is a {config.model_type} model, which cannot do {spec.task}. Choose another.")
    tokenizer = source.tokenizer()
    max_length = max_length_for(spec.training.max_length, config, tokenizer)

    train = _encode(task, examples.train, tokenizer, max_length)
    validation = _encode(task, examples.validation, tokenizer, max_length)
    dataset = Dataset(
        rows=RowCounts(train=len(train), validation=len(validation)),
        truncated=RowCounts(
            train=pc.sum(train["truncated"]).as_py(), validation=pc.sum(validation["truncated"]).as_py()
        ),
        max_length=max_length,
        labels=examples.labels,
        revision=source.revision,
    )
    manifest = Encoded(
        fingerprint=fingerprint_of(spec, sources), recipe=spec.recipe(), sources=sources, dataset=dataset
    )
    return Prepared(manifest, train, validation)


def _encode(task: Task, rows: pa.Table, tokenizer: Any, max_length: int) -> pa.Table:
    starts = range(0, len(rows), _ROWS_AT_A_TIME)
    return pa.concat_tables(
        task.encode(rows.slice(at, _ROWS_AT_A_TIME), tokenizer, max_length) for at in starts
    )
