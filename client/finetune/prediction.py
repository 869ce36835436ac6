"""Tries a model's folder on an input, on this machine."""

import re
from pathlib import Path
from typing import Any

from finetune.errors import InvalidJob, NotAvailable
from finetune_api.base import Json
from finetune_api.protocol import MODEL_FOLDER
from finetune_api.reasons import one_line

_BEST = 3
_NEW_TOKENS = 128


def predict(folder: str | Path, inputs: list[str], chat: bool = True) -> list[Json]:
    """For each text or image's path: the likeliest `labels` with their scores, or the `text` that follows.

    With `chat`, a model that has a chat template gets the text as a user's turn.
    """
    folder = Path(folder, MODEL_FOLDER) if Path(folder, MODEL_FOLDER).is_dir() else Path(folder)
    card = folder / "README.md"
    found = card.is_file() and re.search(
        r"^pipeline_tag: (\S+)", card.read_text(encoding="utf-8"), re.MULTILINE
    )
    if not found:
        raise InvalidJob(
            f"{folder} has no model card that names its task. Load it with transformers yourself."
        )
    try:
        from finetune_runtime.utils.logs import capture_libraries

        capture_libraries()
        import transformers
    except ModuleNotFoundError as error:
        raise NotAvailable(
            f"This needs {error.name}. Install finetune-operator with its `train` extra."
        ) from None
    task: Any = found[1]
    try:
        pipeline = transformers.pipeline(task, model=str(folder), trust_remote_code=False)
        return [{"input": given} | _answer(pipeline, task, given, chat) for given in inputs]
    except (OSError, ValueError, transformers.pipelines.base.PipelineException) as error:
        raise InvalidJob(one_line(str(error))) from None


def _answer(pipeline: Any, task: str, given: str, chat: bool) -> Json:
    if task == "text-generation":
        prompt = [{"role": "user", "content": given}] if chat and pipeline.tokenizer.chat_template else given
        (written,) = pipeline(prompt, max_new_tokens=_NEW_TOKENS, do_sample=False, return_full_text=False)
        return {"text": written["generated_text"]}
    if task == "fill-mask" and given.count(pipeline.tokenizer.mask_token) != 1:
        raise ValueError(f"Put one {pipeline.tokenizer.mask_token} in the text.")
    if task == "image-classification" and not Path(given).is_file():
        raise ValueError(f"There is no image {given}.")
    scores = pipeline(given, top_k=_BEST, **({"truncation": True} if task == "text-classification" else {}))
    return {"labels": {score.get("label", score.get("token_str")): score["score"] for score in scores}}
