"""Samples of what a language model writes, for the report."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.run_folder.findings import Findings, Sample
from finetune_runtime.tasks.common.language_model import TokenEvaluator
from finetune_runtime.tasks.common.tokens import padded

log = logging.getLogger(__name__)

SAMPLES = 3
SAMPLE_TOKENS = 64
SAMPLE_SECONDS = 5
_PROMPT_CHARACTERS = 1500


class GeneratingEvaluator(TokenEvaluator):
    def final_findings(
        self, best_model: Callable[[], tuple[Any, torch.dtype]], rows: ArrowDataset
    ) -> Findings:
        task, (model, dtype) = self.task, best_model()
        chosen = rows.take(np.unique(np.linspace(0, len(rows) - 1, SAMPLES).astype(int))).to_pylist()
        count, decode = min(SAMPLE_TOKENS, task.max_length // 2), task.processor.decode
        try:
            prompts, answers = zip(*map(_prompt_and_answer, chosen), strict=True)
            endings = [prompt[count - task.max_length :] for prompt in prompts]  # which leave room to write
            written = _generate(model, endings, count, task.processor.pad_token_id, dtype)
        except Exception:  # a model that cannot generate is trained all the same
            log.debug("The model wrote no samples.", exc_info=True)
            return Findings()
        return Findings(
            samples=[
                Sample(
                    prompt=decode(prompt)[-_PROMPT_CHARACTERS:],
                    generated=decode(tokens),
                    expected=decode(answer[:count]),
                )
                for prompt, tokens, answer in zip(endings, written, answers, strict=True)
            ]
        )


def _prompt_and_answer(row: dict[str, Any]) -> tuple[list[int], list[int]]:
    """A preprocessed row, cut before its first answer, or in the middle."""
    ids = row["input_ids"]
    if "learnt" not in row:
        return ids[: len(ids) // 2], ids[len(ids) // 2 :]
    start = row["learnt"].index(True, 1)
    return ids[:start], ids[start : [*row["learnt"], False].index(False, start)]


def _generate(
    model: Any, prompts: list[list[int]], count: int, pad_token_id: int, dtype: torch.dtype
) -> list[list[int]]:
    """All at once, so that the weights are read once for each token."""
    given = padded(pa.record_batch({"input_ids": prompts}), pad_token_id, on_left=True)
    with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
        whole = model.eval().generate(
            **{name: tensor.to(model.device) for name, tensor in given.items()},
            max_new_tokens=count,
            max_time=SAMPLE_SECONDS,
            do_sample=False,
            use_cache=True,
            pad_token_id=pad_token_id,
        )
    stops = np.ravel(model.generation_config.eos_token_id).tolist()
    return [_until(tokens, stops) for tokens in whole[:, given["input_ids"].shape[1] :].tolist()]


def _until(tokens: list[int], stops: list[int]) -> list[int]:
    """What follows a stop is padding."""
    return tokens[: next((at + 1 for at, token in enumerate(tokens) if token in stops), None)]
