"""A task is a descriptor in `finetune_api.tasks`, and here a module and a class of its name."""

import importlib
from pathlib import Path

from pydantic.alias_generators import to_pascal

from finetune_api.spec import BuiltInSpec
from finetune_runtime.models.files import ModelFiles
from finetune_runtime.models.loader import ModelLoader
from finetune_runtime.run_folder.dataset import PROCESSOR_FOLDER, DatasetStats
from finetune_runtime.storage import storage_path
from finetune_runtime.tasks.base import Task


def task_class(name: str) -> type[Task]:
    module = name.replace("-", "_")
    found: type[Task] = getattr(importlib.import_module(f"{__name__}.{module}"), to_pascal(module))
    return found


def restore_task(spec: BuiltInSpec, dataset: DatasetStats, rows_folder: Path, scratch: Path) -> Task:
    """As it was when it encoded the rows in that folder."""
    kind = task_class(spec.task)
    files = ModelFiles("The run's tokenizer", "", scratch, storage_path(rows_folder / PROCESSOR_FOLDER))
    processor = kind.load_processor(ModelLoader(files, None, spec.model.trust_remote_code))
    labels, statistics = list(dataset.labels or ()), dataset.statistics or {}
    return kind(spec, processor, dataset.max_length or 0, labels, statistics, dataset.added_tokens)
