"""Whether the model can do the job, as far as that shows without its weights."""

from typing import Any

import torch
import transformers

from finetune_api.reasons import JobError, Reason
from finetune_runtime.data.features.base import Target
from finetune_runtime.models.loader import ModelLoader
from finetune_runtime.models.lora import targets_of
from finetune_runtime.prepare.inputs import Inputs
from finetune_runtime.tasks import task_class
from finetune_runtime.tasks.base import Task

_NO_LIMIT = 10**9


def pinned_model(inputs: Inputs, revision: str | None) -> ModelLoader:
    model = inputs.spec.model
    return ModelLoader(inputs.model, revision or model.revision, model.trust_remote_code).pinned()


def task_for(inputs: Inputs, model: ModelLoader, target: Target | None) -> Task:
    spec, config = inputs.spec, model.config()
    kind = task_class(spec.task)
    outputs = (target.class_names, target.statistics) if target else ([], {})
    if not kind.supports(config):
        raise model.files.unusable(
            f"is a {config.model_type} model, which cannot do {spec.task}. Choose another."
        )
    if getattr(config, "quantization_config", None):
        remedy = "Name the model that it was made from; spec.model.lora.quantize holds that in 4 bits."
        raise model.files.unusable(f"is quantized, and cannot be trained. {remedy}")
    other = inputs.tokenizer and ModelLoader(inputs.tokenizer, None, model.trust_remote_code)
    processor = kind.load_processor(other or model)
    if kind.default_max_length is None:
        return kind(spec, processor, _NO_LIMIT, *outputs)

    config = config.get_text_config()
    adapts = any(each.model.lora for each in (spec, *(trial for _, trial in spec.trials())))
    if adapts and other and len(processor) > config.vocab_size:
        raise other.files.unusable(
            "has more tokens than the model, and LoRA trains no embedding. Leave one out."
        )
    limit, wanted = _length_limit(config, processor), spec.training.max_length
    if wanted and wanted > limit:
        problem = f"is {wanted}, but the model takes at most {limit}."
        raise JobError(Reason.INVALID_SPEC, f"spec.training.maxLength: {problem}")
    max_length = wanted or min(limit, kind.default_max_length)
    return kind(spec, processor, max_length, *outputs)


def require_trainable(task: Task, loader: ModelLoader) -> None:
    """In a sweep, with each trial's settings."""
    specs = [trial for _, trial in task.spec.trials()] or [task.spec]
    loras = {str(lora.target_modules): lora for spec in specs if (lora := spec.model.lora)}.values()
    checkpointing = task.spec.training.gradient_checkpointing
    if not (checkpointing or any(lora.target_modules for lora in loras)):
        return
    with torch.device("meta"):
        outline = loader.random_weights(getattr(transformers, task.auto_class))
    outline.missing_keys.clear()
    for lora in loras:
        targets_of(outline, lora)
    if checkpointing and not outline.model.supports_gradient_checkpointing:
        problem = f"a {outline.model.config.model_type} model cannot do it. Set microBatchSize instead."
        raise JobError(Reason.INVALID_SPEC, f"spec.training.gradientCheckpointing: {problem}")


def _length_limit(config: Any, tokenizer: Any) -> int:
    positions: int = getattr(config, "max_position_embeddings", None) or 0
    return int(min(tokenizer.model_max_length, positions if positions > 0 else _NO_LIMIT))
