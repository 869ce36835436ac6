"""What a user asks for. The docstrings are what `kubectl explain` shows."""

from finetune_api.spec.custom import Custom
from finetune_api.spec.placement import Compute
from finetune_api.spec.recipe import Columns, Data, Lora, PretrainedModel, Training
from finetune_api.spec.sweep import Sweep
from finetune_api.spec.whole import BuiltInSpec, Limits, Mlflow, Publish, Spec, Tracking, Wandb

__all__ = [
    "BuiltInSpec",
    "Columns",
    "Compute",
    "Custom",
    "Data",
    "Limits",
    "Lora",
    "Mlflow",
    "PretrainedModel",
    "Publish",
    "Spec",
    "Sweep",
    "Tracking",
    "Training",
    "Wandb",
]
