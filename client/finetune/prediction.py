"""Tries a model's folder on an input, on this machine."""

import re
from pathlib import Path
from typing import Any

from finetune.errors import InvalidJob, needing_train_extra
from finetune_api.base import Json
from finetune_api.protocol import MODEL_FOLDER
from finetune_api.reasons import one_line
from finetune_api.tasks import TASKS, TaskInfo


def predict(folder: str | Path, inputs: list[str], chat: bool = True) -> list[Json]:
    """For each text or image's path: the likeliest `labels` with their scores, a `value`, or the `text` that
    follows.

    With `chat`, a model that has a chat template gets the text as a user's turn.
    """
    folder = Path(folder, MODEL_FOLDER) if Path(folder, MODEL_FOLDER).is_dir() else Path(folder)
    task = _task_of(folder)
    with needing_train_extra():
        from finetune_runtime.utils.logs import capture_libraries

        capture_libraries()
        import transformers

        from finetune_runtime.tasks import task_class
    kind: Any = task.pipeline
    try:
        pipeline = transformers.pipeline(kind, model=str(folder), trust_remote_code=False)
        return [{"input": given} | task_class(task.name).predict(pipeline, given, chat) for given in inputs]
    except (OSError, ValueError, transformers.pipelines.base.PipelineException) as error:
        raise InvalidJob(one_line(str(error))) from None


def _task_of(folder: Path) -> TaskInfo:
    """The one that the model card names, or else the first with the card's pipeline."""
    card = (folder / "README.md").read_text(encoding="utf-8") if (folder / "README.md").is_file() else ""
    tags = re.findall(r"^pipeline_tag: (\S+)", card, re.MULTILINE)
    fitting = [task for task in TASKS.values() if task.pipeline in tags]
    if not fitting:
        raise InvalidJob(
            f"{folder} has no model card that names its task. Load it with transformers yourself."
        )
    return next((task for task in fitting if f"`{task.name}`" in card), fitting[0])
