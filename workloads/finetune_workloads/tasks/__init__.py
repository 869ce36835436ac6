"""A task is one module that follows the `Task` protocol, and one line in `TASKS`."""

from finetune_workloads.tasks import text_classification
from finetune_workloads.tasks.protocol import Task

__all__ = ["TASKS", "Task"]

TASKS: dict[str, Task] = {"text-classification": text_classification}
