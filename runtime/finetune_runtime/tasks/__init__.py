"""A task is a descriptor in `finetune_api.tasks`, and here a module and a class of its name."""

import importlib

from pydantic.alias_generators import to_pascal

from finetune_runtime.tasks.base import Task


def task_class(name: str) -> type[Task]:
    module = name.replace("-", "_")
    found: type[Task] = getattr(importlib.import_module(f"{__name__}.{module}"), to_pascal(module))
    return found
