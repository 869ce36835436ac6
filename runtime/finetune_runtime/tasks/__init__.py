"""A task is one subclass of `Task`, and one line in `TASKS`."""

from finetune_runtime.tasks.base import Task
from finetune_runtime.tasks.causal_lm import CausalLm
from finetune_runtime.tasks.image_classification import ImageClassification
from finetune_runtime.tasks.masked_lm import MaskedLm
from finetune_runtime.tasks.sft import Sft
from finetune_runtime.tasks.text_classification import TextClassification

__all__ = ["TASKS", "Task"]

TASKS: dict[str, type[Task]] = {
    "text-classification": TextClassification,
    "image-classification": ImageClassification,
    "causal-lm": CausalLm,
    "masked-lm": MaskedLm,
    "sft": Sft,
}
