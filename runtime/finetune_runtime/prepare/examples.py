"""The first training rows, as the model sees them."""

import numpy as np

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.run_folder.dataset import Example, StagedDataset
from finetune_runtime.tasks import restore_task


def examples_in(staged: StagedDataset, inputs: Inputs, count: int) -> list[Example]:
    if not count:
        return []
    task = restore_task(inputs.spec, staged.manifest.dataset, staged.folder, inputs.scratch)
    rows = ArrowDataset(staged.folder, "train")
    return [task.show(rows.take(np.array([row]))) for row in range(min(count, len(rows)))]
