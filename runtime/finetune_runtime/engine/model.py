"""Makes a job's model, to train on a device."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.fsdp import shard
from finetune_runtime.engine.paths.working_copy import only_multiplied
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.models.lora import add_adapters
from finetune_runtime.tasks import restore_task
from finetune_runtime.tasks.base import Task
from finetune_runtime.utils import heartbeat


def build_task(config: TrainConfig, rows_folder: Path) -> Task:
    return restore_task(config.spec, config.encoded.dataset, rows_folder, config.model.scratch)


def loader_of(config: TrainConfig) -> ModelLoader:
    return ModelLoader(config.model, config.encoded.dataset.revision, config.spec.model.trust_remote_code)


def load_pretrained(config: TrainConfig, task: Task) -> Loaded:
    torch.manual_seed(config.spec.training.seed)
    return task.load_model(loader_of(config))


def adapt(loaded: Loaded, task: Task) -> Any:
    """PEFT's wrapper of the model, if the job has adapters."""
    lora = task.spec.model.lora
    return lora and add_adapters(loaded, lora, task.peft_type, trains_head=task.trains_whole_head)


def build_model(
    config: TrainConfig, task: Task, group: DistContext, dtype: torch.dtype, sharded: bool
) -> Any:
    loaded = load_pretrained(config, task)
    model = loaded.model
    if config.spec.quantized:
        from finetune_runtime.models.quantization import quantize

        quantize(loaded, group.device, dtype)
    adapt(loaded, task)
    model.config.get_text_config().use_cache = False
    dtype_of = held_dtypes(model, dtype, sharded)

    def place(tensor: Tensor) -> None:
        heartbeat.beat("loading the model")
        # A private copy: weights mapped from their file are not aligned, and sums then round differently.
        tensor.data = tensor.data.to(
            group.device, dtype_of(tensor), copy=True, memory_format=torch.contiguous_format
        )

    if sharded:
        shard(model, group, dtype, place)
        return model
    for tensor in floats_of(model):
        place(tensor)
        if tensor.requires_grad:
            group.broadcast(tensor.data)
    return model.to(group.device)


def held_dtypes(model: nn.Module, dtype: torch.dtype, sharded: bool) -> Callable[[Tensor], torch.dtype]:
    """A frozen weight stays in 16 bits wherever the arithmetic has no more."""
    rounded = only_multiplied(model)

    def dtype_of(tensor: Tensor) -> torch.dtype:
        is_gathered_small = sharded and isinstance(tensor, nn.Parameter) and tensor.ndim > 1
        is_small = tensor.dtype == dtype or tensor in rounded or is_gathered_small
        return dtype if is_small and not tensor.requires_grad else torch.float32

    return dtype_of


def recompute(model: Any, count: int) -> None:
    """The first layers do, since the backward pass has freed the others' activations by their turn."""
    layers = recomputable_layers(model)
    if count and not any(layer.gradient_checkpointing for layer in layers):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # the new name is too new
            model.gradient_checkpointing_enable({"use_reentrant": False})
    for number, layer in enumerate(layers):
        layer.gradient_checkpointing = number < count


def recomputable_layers(model: Any) -> list[Any]:
    layers = [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]
    return layers if model.supports_gradient_checkpointing else []


def trainable(model: nn.Module) -> dict[str, Tensor]:
    """All that a checkpoint holds of the model. The rest comes from the pinned pretrained files."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def set_training(model: nn.Module) -> None:
    """Batch normalisation keeps its pretrained statistics: a worker's own would depend on its share."""
    model.train()
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()


def floats_of(model: nn.Module) -> list[Tensor]:
    return [
        tensor
        for tensor in (*model.parameters(), *model.buffers())
        if tensor.is_floating_point() and tensor.numel()
    ]
