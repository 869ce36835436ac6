"""What a task makes of a workspace's files, without training."""

import numpy as np

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import RowRng
from finetune_runtime.engine.model import build_task
from tests.engine.runs import config_for


class Prepared:
    def __init__(self, workspace, task, **changes):
        self.config = config_for(workspace, f"run-{len(list(workspace.glob('run-*')))}", task=task, **changes)
        self.dataset, self.task = (
            self.config.encoded.dataset,
            build_task(self.config, self.config.rows_folder.local_path),
        )

    def rows(self):
        split = ArrowDataset(self.config.rows_folder.local_path, "train")
        return split.take(np.arange(len(split)))

    def batch(self, rows=None, epoch=0, split="train"):
        split = ArrowDataset(self.config.rows_folder.local_path, split)
        rows = np.arange(len(split)) if rows is None else np.array(rows)
        return self.task.collate(split.take(rows), RowRng(0, epoch, rows))

    def shown(self, row):
        return self.task.processor.decode(self.batch([row])["input_ids"][0])

    def learnt(self, row):
        return self.task.processor.decode(self.batch([row])["labels"])


def card_example(model, monkeypatch, replacements):
    """Runs the model card's Python on other inputs."""
    code = (model / "README.md").read_text().partition("```python\n")[2].partition("```")[0]
    for placeholder, text in replacements.items():
        code = code.replace(placeholder, text)
    monkeypatch.chdir(model)
    exec(code, names := {})
    return names["result"]
