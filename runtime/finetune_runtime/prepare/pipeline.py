"""From the spec's inputs to encoded rows in a scratch folder."""

import tempfile
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path

import pyarrow as pa

from finetune_runtime.data.dataset import SHARD_NAME
from finetune_runtime.data.shards import Shards, read_batches, write_shards
from finetune_runtime.models.publishing import require_publishable
from finetune_runtime.prepare.ingest import RawSplit, ingest
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.prepare.model_check import ModelCheck
from finetune_runtime.prepare.preprocess import Preprocessor
from finetune_runtime.prepare.running_text import hold_out_passages
from finetune_runtime.prepare.splits import write_splits
from finetune_runtime.run_folder.dataset import PROCESSOR_FOLDER, DatasetManifest, StagedDataset
from finetune_runtime.run_folder.fingerprint import fingerprint_of
from finetune_runtime.utils import heartbeat
from finetune_runtime.utils.startup import gc_paused

SHARD_BYTES = 256 * 2**20


def prepare(
    inputs: Inputs, earlier: DatasetManifest | None = None, distributed: bool = False
) -> StagedDataset:
    """`earlier` is the run's, if it has begun. `distributed` lets a cluster share the work."""
    spec, target = inputs.spec, inputs.schema.new_target()
    sources = earlier.sources if earlier else inputs.checksums
    if spec.publish:
        require_publishable(spec.publish)
    folder = Path(tempfile.mkdtemp(dir=inputs.scratch))
    with tempfile.TemporaryDirectory(dir=inputs.scratch) as scratch:
        raw = {
            split: ingest(list(own), inputs.schema, target, Path(scratch))
            for split, own in groupby(inputs.sources, lambda source: source.split)
        }
        if target:
            target.fit(raw["train"].shown)

        heartbeat.beat("opening the model and its tokenizer")
        with gc_paused():  # it imports the model's code
            model = ModelCheck(inputs, earlier.dataset.revision if earlier else None)
        task = model.task(target)
        if task.joins_rows and "validation" not in raw:
            raw = hold_out_passages(raw["train"], spec, Path(scratch))
        task.fit_processor(_all_batches(raw))
        task.processor.save_pretrained(folder / PROCESSOR_FOLDER)

        preprocessor, shards = Preprocessor(task, target), {}
        for number, (name, split) in enumerate(raw.items()):
            batches = preprocessor.preprocess_all(split.shards, distributed)
            shards[name] = write_shards(folder, f"{SHARD_NAME}-{number}", batches, SHARD_BYTES)
    dataset, rows = write_splits(folder, task, target, raw, shards), Shards(chain(*shards.values()))
    model.require_fit(task, rows)
    dataset = dataset.replace(revision=model.loader.revision, added_tokens=model.added_tokens(task, rows))
    fingerprint = fingerprint_of(spec, sources)
    return StagedDataset(
        DatasetManifest(fingerprint=fingerprint, recipe=spec.recipe(), sources=sources, dataset=dataset),
        folder,
    )


def _all_batches(raw: dict[str, RawSplit]) -> Iterator[pa.RecordBatch]:
    for shard in (shard for split in raw.values() for shard in split.shards):
        heartbeat.beat("preparing the data")
        yield from read_batches(shard)
