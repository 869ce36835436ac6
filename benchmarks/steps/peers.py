"""transformers' Trainer, TRL and Unsloth, set up as their documentation has them."""

import os
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.steps.contenders import BF16, TRAINER_SETTINGS, repeating
from benchmarks.steps.stopwatch import DEVICE, Rules
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import BatchSampler
from finetune_runtime.engine.model import build_task
from finetune_runtime.prepare.preprocess import DIGEST
from finetune_runtime.tasks.common.images import decode

_GRAPH_FRIENDLY = 128  # padding that leaves a compiled model few shapes


def rows_in_our_order(config: Any, rules: Rules) -> list[list[dict[str, Any]]]:
    """The training rows, then the validation rows."""
    train, validation = (
        ArrowDataset(config.rows_folder.local_path, name) for name in ("train", "validation")
    )
    sampler = repeating(BatchSampler(len(train), config.spec.training), rules.batches)
    tables = (
        train.take(np.concatenate([sampler.batch(step) for step in range(rules.total_steps)])),
        validation.take(np.arange(len(validation))),
    )
    ours = {"length", "targets", DIGEST}
    return [table.drop_columns(list(ours.intersection(table.column_names))).to_pylist() for table in tables]


def _settings(config: Any, rules: Rules) -> dict[str, Any]:
    return {
        "output_dir": str(config.run_folder / "peer"),
        "max_steps": rules.total_steps,
        "per_device_train_batch_size": config.spec.training.batch_size,
        "per_device_eval_batch_size": config.spec.training.batch_size,
        "learning_rate": config.spec.learning_rate,
        "weight_decay": config.spec.training.weight_decay,
        "optim": "adamw_torch_fused",
        "train_sampling_strategy": "sequential",
        "use_cpu": DEVICE.type == "cpu",
        "disable_tqdm": True,
    }


def trainer(config: Any, rules: Rules, name: str) -> transformers.Trainer:
    task = build_task(config, config.rows_folder.local_path)
    model = getattr(transformers, task.auto_class).from_pretrained(config.spec.model.name)
    settings = _settings(config, rules) | TRAINER_SETTINGS[name] | {"remove_unused_columns": False}
    splits = rows_in_our_order(config, rules)
    if config.spec.task == "sft":
        model, splits = _with_adapters(model), [list(map(_labelled, rows)) for rows in splits]
        multiple = _GRAPH_FRIENDLY if name == "compiled" else None
        collate: Any = transformers.DataCollatorForSeq2Seq(task.processor, pad_to_multiple_of=multiple)
    elif config.spec.task == "image-classification":
        collate = partial(_collate_images, task.processor)
        if name in ("tuned", "compiled"):
            model = model.to(memory_format=torch.channels_last)
            settings["dataloader_num_workers"] = (os.cpu_count() or 1) - 1 if DEVICE.type == "cuda" else 0
    elif name == "recipe" and task.labels:
        collate = transformers.DataCollatorWithPadding(task.processor, "max_length", task.max_length)
    elif task.labels:
        multiple = min(_GRAPH_FRIENDLY, task.max_length // 16) if name == "compiled" else None
        collate = transformers.DataCollatorWithPadding(task.processor, pad_to_multiple_of=multiple)
    else:
        collate = transformers.DataCollatorForLanguageModeling(
            task.processor, config.spec.task == "masked-lm"
        )
    return transformers.Trainer(model, transformers.TrainingArguments(**settings), collate, *splits)


def sft_trainer(config: Any, rules: Rules, name: str) -> transformers.Trainer:
    import datasets
    import trl

    settings = _settings(config, rules) | {
        "bf16": BF16,
        "gradient_checkpointing": False,
        "completion_only_loss": True,
    }
    if name.startswith("unsloth"):
        from unsloth import FastLanguageModel

        model, _ = FastLanguageModel.from_pretrained(config.spec.model.name, load_in_4bit=False)
        model = FastLanguageModel.get_peft_model(model, r=16, lora_alpha=32, use_gradient_checkpointing=False)
        if name == "unsloth-graphs":
            settings |= {"padding_free": False, "pad_to_multiple_of": _GRAPH_FRIENDLY}
    else:
        model = _with_adapters(transformers.AutoModelForCausalLM.from_pretrained(config.spec.model.name))
    splits = (
        datasets.Dataset.from_list(
            [
                {"input_ids": row["input_ids"], "completion_mask": list(map(int, row["learnt"]))}
                for row in rows
            ]
        )
        for rows in rows_in_our_order(config, rules)
    )
    tokenizer = build_task(config, config.rows_folder.local_path).processor
    return trl.SFTTrainer(model, trl.SFTConfig(**settings), None, *splits, processing_class=tokenizer)


def _with_adapters(model: Any) -> Any:
    import peft

    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(model, lora)


def _labelled(row: dict[str, Any]) -> dict[str, Any]:
    return {"input_ids": row["input_ids"], "labels": np.where(row["learnt"], row["input_ids"], -100).tolist()}


def _collate_images(processor: Any, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    batch = processor([decode(row["image"]) for row in rows], return_tensors="pt")
    return {"pixel_values": batch["pixel_values"], "labels": torch.tensor([row["label"] for row in rows])}
