"""From the spec's inputs to encoded rows in a scratch folder."""

import tempfile
from itertools import chain
from pathlib import Path

from finetune_runtime.data.dataset import SHARD_NAME
from finetune_runtime.data.labels import classes_of
from finetune_runtime.data.shards import read_batches, write_shards
from finetune_runtime.models.publishing import require_publishable
from finetune_runtime.prepare.ingest import spool
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.prepare.model_check import pinned_model, require_trainable, task_for
from finetune_runtime.prepare.preprocess import Encoder
from finetune_runtime.prepare.splits import write_splits
from finetune_runtime.run_folder.dataset import PROCESSOR_FOLDER, Encoded, Prepared
from finetune_runtime.run_folder.fingerprint import fingerprint_of
from finetune_runtime.tasks import TASKS

SHARD_BYTES = 256 * 2**20


def prepare(inputs: Inputs, revision: str | None = None, spread: bool = False) -> Prepared:
    """`revision` is the commit that the run is pinned to already. `spread` lets a cluster share the work."""
    spec, sources = inputs.spec, inputs.checksums
    if spec.publish:
        require_publishable(spec.publish)
    folder = Path(tempfile.mkdtemp(dir=inputs.scratch))
    with tempfile.TemporaryDirectory(dir=inputs.scratch) as unencoded:
        spools = [spool(TASKS[spec.task], source, spec.data, Path(unencoded)) for source in inputs.sources]
        train, last = spools[0], spools[-1]
        classes = (
            classes_of(train.source, train.labels, last.labels, spec.data) if train.labels.counts else None
        )

        model = pinned_model(inputs, revision)
        task = task_for(inputs, model, classes.names if classes else [])
        task.fit_processor(
            chain.from_iterable(read_batches(shard) for each in spools for shard in each.shards)
        )
        require_trainable(task, model)
        task.processor.save_pretrained(folder / PROCESSOR_FOLDER)

        encoder = Encoder(task, classes)
        shards = [
            write_shards(
                folder, f"{SHARD_NAME}-{number}", encoder.encode_all(each.shards, spread), SHARD_BYTES
            )
            for number, each in enumerate(spools)
        ]
    dataset = write_splits(folder, task, spools, shards).replace(revision=model.revision)
    fingerprint = fingerprint_of(spec, sources)
    return Prepared(
        Encoded(fingerprint=fingerprint, recipe=spec.recipe(), sources=sources, dataset=dataset), folder
    )
