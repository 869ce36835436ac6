"""The export's README.md: its scores, what qualifies them, and how to use it as it was trained."""

import re

from huggingface_hub import ModelCardData

from finetune_api.protocol import ADAPTED_CONFIG_FILE, USAGE_KEY
from finetune_runtime.models.files import ModelFiles
from finetune_runtime.run_folder.checkpoints import Validation
from finetune_runtime.tasks.base import Task


def model_card(task: Task, base: ModelFiles, best: Validation, cautions: list[str]) -> str:
    """It names no data file and no folder: the card may become public."""
    spec = task.spec
    on_hub = base.folder is None and not spec.model.from_scratch
    is_adapter = spec.model.lora and not spec.model.lora.merge
    header = ModelCardData(
        base_model=base.name if on_hub else None,
        library_name="peft" if is_adapter else "transformers",
        pipeline_tag=spec.task_info.pipeline,
        tags=["finetune-operator"],
    )
    header[USAGE_KEY] = task.usage
    start = f"`{base.name}`" if on_hub else "random weights" if spec.model.from_scratch else "a private model"
    settings = spec.training.to_json() | {"learningRate": spec.learning_rate}
    if spec.task_info.has_tokenizer:
        del settings["augmentation"]
        settings["maxLength"] = task.max_length
    settings |= {
        f"lora.{key}": value for key, value in (spec.model.lora.to_json() if spec.model.lora else {}).items()
    }
    lines = [
        f"---\n{header.to_yaml()}\n---\n",
        f"Trained for `{spec.task}` from {start}, for {best.step:,} steps.\n",
        "| Validation | |\n|---|---|",
        *(f"| {name} | {value:.4f} |" for name, value in best.metrics.items()),
        *(f"\n> {_as_text(caution)}" for caution in cautions),
        f"\n```python\n{_example(task)}```",
        "\n| Setting | |\n|---|---|",
        *(f"| {name} | {value} |" for name, value in settings.items()),
    ]
    return "\n".join(lines) + "\n"


def _example(task: Task) -> str:
    lora, info = task.spec.model.lora, task.spec.task_info
    lines, model = ["import transformers", "", "# In the folder that has this file:"], '"."'
    if lora and not lora.merge:
        lines += [
            f'config = transformers.AutoConfig.from_pretrained("{ADAPTED_CONFIG_FILE}")',
            f"model = transformers.{task.auto_class}.from_pretrained("
            '".", config=config, ignore_mismatched_sizes=True)',
        ]
        model = f'model, {"tokenizer" if info.has_tokenizer else "image_processor"}="."'
    lines += [
        f'pipe = transformers.pipeline("{info.pipeline}", model={model})',
        task.example_code(),
        "print(result)",
    ]
    return "\n".join(lines) + "\n"


def _as_text(text: str) -> str:
    """A caution may name a class."""
    return re.sub(r"([\\`*_<>\[\]&])", r"\\\1", text)
