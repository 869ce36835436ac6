"""From the spec's inputs to encoded rows in a scratch folder."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from finetune_runtime.data.dataset import SHARD_NAME
from finetune_runtime.data.shards import read_batches, write_shards
from finetune_runtime.models.publishing import require_publishable
from finetune_runtime.prepare.ingest import RawSplit, ingest
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.prepare.model_check import pinned_model, require_trainable, task_for
from finetune_runtime.prepare.preprocess import Preprocessor
from finetune_runtime.prepare.splits import write_splits
from finetune_runtime.run_folder.dataset import PROCESSOR_FOLDER, DatasetManifest, StagedDataset
from finetune_runtime.run_folder.fingerprint import fingerprint_of
from finetune_runtime.utils import heartbeat

SHARD_BYTES = 256 * 2**20


def prepare(inputs: Inputs, revision: str | None = None, distributed: bool = False) -> StagedDataset:
    """`revision` is the commit that the run is pinned to. `distributed` lets a cluster share the work."""
    spec, sources, target = inputs.spec, inputs.checksums, inputs.schema.new_target()
    if spec.publish:
        require_publishable(spec.publish)
    folder = Path(tempfile.mkdtemp(dir=inputs.scratch))
    with tempfile.TemporaryDirectory(dir=inputs.scratch) as scratch:
        raw = {each.split: ingest(each, inputs.schema, target, Path(scratch)) for each in inputs.sources}
        if target:
            target.fit(raw["train"].source.path.uri)

        heartbeat.beat("opening the model and its tokenizer")
        model = pinned_model(inputs, revision)
        task = task_for(inputs, model, target)
        task.fit_processor(_all_batches(raw))
        require_trainable(task, model)
        task.processor.save_pretrained(folder / PROCESSOR_FOLDER)

        preprocessor, shards = Preprocessor(task, target), {}
        for number, (name, split) in enumerate(raw.items()):
            batches = preprocessor.preprocess_all(split.shards, distributed)
            shards[name] = write_shards(folder, f"{SHARD_NAME}-{number}", batches, SHARD_BYTES)
    dataset = write_splits(folder, task, target, raw, shards).replace(revision=model.revision)
    fingerprint = fingerprint_of(spec, sources)
    return StagedDataset(
        DatasetManifest(fingerprint=fingerprint, recipe=spec.recipe(), sources=sources, dataset=dataset),
        folder,
    )


def _all_batches(raw: dict[str, RawSplit]) -> Iterator[pa.RecordBatch]:
    for shard in (shard for split in raw.values() for shard in split.shards):
        heartbeat.beat("preparing the data")
        yield from read_batches(shard)
