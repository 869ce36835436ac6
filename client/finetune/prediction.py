"""Tries a model's folder on an input, on this machine."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from finetune.errors import InvalidJob, needing_train_extra
from finetune_api.base import Json
from finetune_api.protocol import ADAPTED_CONFIG_FILE, MODEL_FOLDER, USAGE_KEY
from finetune_api.reasons import JobError, one_line
from finetune_api.tasks import TASKS, TaskInfo


def predict(folder: str | Path, inputs: Sequence[str | tuple[str, str]], chat: bool = True) -> list[Json]:
    """For each text, pair of texts or image's path: the likeliest `labels` with their scores, a `value`, or
    the `text` that follows.

    The model gets its input in the form that it was trained on. Without `chat`, that is never a chat.
    """
    folder = Path(folder, MODEL_FOLDER) if Path(folder, MODEL_FOLDER).is_dir() else Path(folder)
    task, usage = _read_card(folder)
    for given in inputs:
        _require_usable(given, task, usage)
    with needing_train_extra():
        from finetune_runtime.utils.logs import capture_libraries

        capture_libraries()
        import transformers

        from finetune_runtime.tasks import task_class
    kind, usage = task_class(task.name), usage | ({} if chat else {"chat": False})
    try:
        pipeline = _pipeline(folder, task, kind.auto_class)
        return [{"input": given} | kind.predict(pipeline, given, usage) for given in inputs]
    except (OSError, ValueError, JobError, transformers.pipelines.base.PipelineException) as error:
        raise InvalidJob(one_line(str(error))) from None


def _pipeline(folder: Path, task: TaskInfo, auto_class: str) -> Any:
    import transformers

    options: Json = {"task": task.pipeline, "model": str(folder), "trust_remote_code": False}
    if (folder / ADAPTED_CONFIG_FILE).is_file():  # a pipeline would give the adapter its base's classes
        config = transformers.AutoConfig.from_pretrained(
            folder / ADAPTED_CONFIG_FILE, trust_remote_code=False
        )
        options["model"] = getattr(transformers, auto_class).from_pretrained(
            str(folder), config=config, ignore_mismatched_sizes=True, trust_remote_code=False
        )
        options["tokenizer" if task.has_tokenizer else "image_processor"] = str(folder)
    return transformers.pipeline(**options)


def _read_card(folder: Path) -> tuple[TaskInfo, Json]:
    """The task that the card names, or else the first with its pipeline, and how the model was trained."""
    card, metadata = "", None
    with suppress(OSError, ValueError, IndexError, yaml.YAMLError):
        card = (folder / "README.md").read_text(encoding="utf-8")
        metadata = yaml.safe_load(card.split("---\n")[1])
    metadata = metadata if isinstance(metadata, dict) else {}
    fitting = [task for task in TASKS.values() if task.pipeline == metadata.get("pipeline_tag")]
    if not fitting:
        raise InvalidJob(
            f"{folder} has no model card that names its task. Load it with transformers yourself."
        )
    return next((task for task in fitting if f"`{task.name}`" in card), fitting[0]), metadata.get(
        USAGE_KEY, {}
    )


def _require_usable(given: str | tuple[str, str], task: TaskInfo, usage: Json) -> None:
    is_pair = not isinstance(given, str)
    if is_pair != usage.get("pairs", is_pair and "textPair" in task.columns):
        remedy = "Give it single texts." if is_pair else "Give each text its --pair, or in Python a tuple."
        raise InvalidJob(f"The model was {'not ' * is_pair}trained on pairs of texts. {remedy}")
    is_file = isinstance(given, str) and "." in given and os.path.isfile(given)  # noqa: PTH113 - takes any text
    if task.has_tokenizer and (is_file or given == "-"):
        raise InvalidJob(f"{given} names a file, but the model takes the texts themselves.")
