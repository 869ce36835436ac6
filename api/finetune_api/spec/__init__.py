"""What a user asks for. The docstrings are what `kubectl explain` shows."""

from finetune_api.spec.columns import Columns
from finetune_api.spec.custom import Custom
from finetune_api.spec.recipe import Data, Lora, PretrainedModel, Training
from finetune_api.spec.root import BuiltInSpec, Limits, Mlflow, Publish, Spec, Tracking, Wandb
from finetune_api.spec.scheduling import Compute
from finetune_api.spec.sweep import Sweep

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
