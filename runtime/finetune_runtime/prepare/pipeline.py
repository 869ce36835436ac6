"""From the spec's inputs to encoded rows in a scratch folder."""

import tempfile
from itertools import chain
from pathlib import Path

from finetune_runtime.data.dataset import SHARD_NAME
from finetune_runtime.data.labels import fit_label_encoder
from finetune_runtime.data.shards import read_batches, write_shards
from finetune_runtime.models.publishing import require_publishable
from finetune_runtime.prepare.ingest import ingest
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.prepare.model_check import pinned_model, require_trainable, task_for
from finetune_runtime.prepare.preprocess import Preprocessor
from finetune_runtime.prepare.splits import write_splits
from finetune_runtime.run_folder.dataset import PROCESSOR_FOLDER, DatasetManifest, StagedDataset
from finetune_runtime.run_folder.fingerprint import fingerprint_of
from finetune_runtime.tasks import TASKS

SHARD_BYTES = 256 * 2**20


def prepare(inputs: Inputs, revision: str | None = None, distributed: bool = False) -> StagedDataset:
    """`revision` is the commit that the run is pinned to already. `distributed` lets a cluster share the work."""
    spec, sources = inputs.spec, inputs.checksums
    if spec.publish:
        require_publishable(spec.publish)
    folder = Path(tempfile.mkdtemp(dir=inputs.scratch))
    with tempfile.TemporaryDirectory(dir=inputs.scratch) as unencoded:
        raw_splits = [
            ingest(TASKS[spec.task], source, spec.data, Path(unencoded)) for source in inputs.sources
        ]
        train, last = raw_splits[0], raw_splits[-1]
        classes = (
            fit_label_encoder(train.source, train.labels, last.labels, spec.data)
            if train.labels.counts
            else None
        )

        model = pinned_model(inputs, revision)
        task = task_for(inputs, model, classes.names if classes else [])
        task.fit_processor(
            chain.from_iterable(read_batches(shard) for each in raw_splits for shard in each.shards)
        )
        require_trainable(task, model)
        task.processor.save_pretrained(folder / PROCESSOR_FOLDER)

        preprocessor = Preprocessor(task, classes)
        shards = [
            write_shards(
                folder,
                f"{SHARD_NAME}-{number}",
                preprocessor.preprocess_all(each.shards, distributed),
                SHARD_BYTES,
            )
            for number, each in enumerate(raw_splits)
        ]
    dataset = write_splits(folder, task, raw_splits, shards).replace(revision=model.revision)
    fingerprint = fingerprint_of(spec, sources)
    return StagedDataset(
        DatasetManifest(fingerprint=fingerprint, recipe=spec.recipe(), sources=sources, dataset=dataset),
        folder,
    )
