"""Makes a job's model: to train on a device, or whole on the CPU to be exported."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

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


def build_model(
    config: TrainConfig, task: Task, group: DistContext, dtype: torch.dtype, sharded: bool
) -> Any:
    loaded = _load(config, task)
    model = loaded.model
    if config.spec.quantized:
        from finetune_runtime.models.quantization import quantize

        quantize(loaded, group.device, dtype)
    _adapt(loaded, task)
    model.config.get_text_config().use_cache = False
    if config.spec.training.gradient_checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if sharded:
        shard(model, group)
        return model

    rounded = only_multiplied(model)
    for tensor in _floats(model):
        # The arithmetic has no more bits.
        stays_small = not tensor.requires_grad and (tensor.dtype == dtype or tensor in rounded)
        # A private copy: weights mapped from their file are not aligned, and sums then round differently.
        tensor.data = tensor.data.to(
            group.device,
            dtype if stays_small else torch.float32,
            copy=True,
            memory_format=torch.contiguous_format,
        )
        if tensor.requires_grad:
            group.broadcast(tensor.data)
    return model.to(group.device)


@torch.no_grad()
def build_export_model(
    config: TrainConfig, task: Task, device: torch.device, dtype: torch.dtype
) -> tuple[Any, Any]:
    """The untrained model in fp32, and PEFT's wrapper of it if there is one.

    Its weights are mapped from disk, since a model that was sharded or quantized need not fit the pod's
    memory. A merge in bf16 would round much of an adapter away.
    """
    loaded = _load(config, task)
    for tensor in _floats(loaded.model):
        heartbeat.beat("exporting")
        with tempfile.NamedTemporaryFile(dir=config.model.scratch) as file:
            file.write(tensor.detach().float().contiguous().numpy().data)
            file.flush()
            mapped = torch.from_file(file.name, shared=True, size=tensor.numel(), dtype=torch.float32)
        tensor.data = mapped.view(tensor.shape)
    if config.spec.quantized:
        from finetune_runtime.models.quantization import round_to_four_bits

        round_to_four_bits(loaded, device, dtype)
    return loaded.model, _adapt(loaded, task)


def trainable(model: nn.Module) -> dict[str, Tensor]:
    """All that a checkpoint holds of the model. The rest comes from the pinned pretrained files."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def set_training(model: nn.Module) -> None:
    """Batch normalisation keeps its pretrained statistics: a worker's own would depend on its share."""
    model.train()
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()


def _load(config: TrainConfig, task: Task) -> Loaded:
    torch.manual_seed(config.spec.training.seed)
    return task.load_model(
        ModelLoader(config.model, config.encoded.dataset.revision, config.spec.model.trust_remote_code)
    )


def _adapt(loaded: Loaded, task: Task) -> Any:
    lora = task.spec.model.lora
    return lora and add_adapters(loaded, lora, task.peft_type, trains_head=task.trains_whole_head)


def _floats(model: nn.Module) -> list[Tensor]:
    return [
        tensor
        for tensor in (*model.parameters(), *model.buffers())
        if tensor.is_floating_point() and tensor.numel()
    ]
