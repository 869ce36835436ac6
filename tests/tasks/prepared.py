"""What a task makes of a workspace's files, without training."""

import numpy as np

from finetune_runtime.data.dataset import Split
from finetune_runtime.data.sampler import Chance
from finetune_runtime.engine.model import task_of
from tests.engine.runs import plan_for


class Prepared:
    def __init__(self, workspace, task, **changes):
        self.plan = plan_for(workspace, f"run-{len(list(workspace.glob('run-*')))}", task=task, **changes)
        self.dataset, self.task = self.plan.encoded.dataset, task_of(self.plan, self.plan.rows_folder.path)

    def batch(self, rows=None, epoch=0, split="train"):
        split = Split(self.plan.rows_folder.path, split)
        rows = np.arange(len(split)) if rows is None else np.array(rows)
        return self.task.collate(split.take(rows), Chance(0, epoch, rows))

    def shown(self, row):
        return self.task.processor.decode(self.batch([row])["input_ids"][0])

    def learnt(self, row):
        return self.task.processor.decode(self.batch([row])["labels"])
