"""From the spec's inputs to encoded rows in a scratch folder."""

import tempfile
from itertools import chain
from pathlib import Path

from finetune_workloads.data.classes import classes_of
from finetune_workloads.data.shards import read_batches, write_shards
from finetune_workloads.inputs import Inputs
from finetune_workloads.models.publishing import require_publishable
from finetune_workloads.prepare.encoding import Encoder
from finetune_workloads.prepare.model_check import pinned_model, require_trainable, task_for
from finetune_workloads.prepare.splits import write_splits
from finetune_workloads.prepare.spool import spool
from finetune_workloads.runs.encoded import PROCESSOR_FOLDER, SHARD_NAME, Encoded, Prepared
from finetune_workloads.runs.fingerprint import fingerprint_of
from finetune_workloads.tasks import TASKS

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
