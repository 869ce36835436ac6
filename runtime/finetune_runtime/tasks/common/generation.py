"""Samples of what a language model writes, for the report."""

import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.run_folder.findings import CUT, Findings, Sample
from finetune_runtime.tasks.base import Agreed
from finetune_runtime.tasks.common.language_model import TokenEvaluator
from finetune_runtime.tasks.common.tokens import padded
from finetune_runtime.utils import heartbeat

log = logging.getLogger(__name__)

SAMPLES = 3
SAMPLE_TOKENS = 64
SAMPLE_SECONDS = 5
_PROMPT_CHARACTERS = 1500


class GeneratingEvaluator(TokenEvaluator):
    def final_findings(
        self, best_model: Callable[[], tuple[Any, torch.dtype]], rows: ArrowDataset, agreed: Agreed
    ) -> Findings:
        task, (model, dtype) = self.task, best_model()
        chosen = rows.take(np.unique(np.linspace(0, len(rows) - 1, SAMPLES).astype(int))).to_pylist()
        count, decode = min(SAMPLE_TOKENS, task.max_length // 2), task.processor.decode
        deadline = time.monotonic() + SAMPLE_SECONDS

        def is_late() -> bool:
            heartbeat.beat("writing samples")
            return agreed(time.monotonic() > deadline)[0]

        try:
            prompts, answers = zip(*map(_prompt_and_answer, chosen), strict=True)
            endings = [prompt[count - task.max_length :] for prompt in prompts]  # which leave room to write
            with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
                written = generate(model, endings, count, task.processor.pad_token_id, is_late)
        except Exception:  # a model that cannot generate is trained all the same
            log.debug("The model wrote no samples.", exc_info=True)
            return Findings()
        samples = []
        for prompt, ending, answer, tokens, is_whole in zip(prompts, endings, answers, *written, strict=True):
            given = decode(ending)[-_PROMPT_CHARACTERS:]
            goes_on = len(answer) > count or len(prompt + answer) == task.max_length
            samples.append(
                Sample(
                    prompt=CUT * (given != decode(prompt)) + given,
                    generated=decode(tokens) + CUT * (not is_whole),
                    expected=decode(answer[:count]) + CUT * goes_on,
                )
            )
        return Findings(samples=samples)


def _prompt_and_answer(row: dict[str, Any]) -> tuple[list[int], list[int]]:
    """A preprocessed row, cut before its first answer, or in the middle."""
    ids = row["input_ids"]
    if "learnt" not in row:
        return ids[: len(ids) // 2], ids[len(ids) // 2 :]
    start = row["learnt"].index(True, 1)
    return ids[:start], ids[start : [*row["learnt"], False].index(False, start)]


def add_stops(model: Any, stops: list[int]) -> None:
    own = np.ravel(model.generation_config.eos_token_id).tolist()
    model.generation_config.eos_token_id = [stop for stop in dict.fromkeys(own + stops) if stop is not None]


def generate(
    model: Any, prompts: list[list[int]], count: int, pad_token_id: int, must_stop: Callable[[], bool] = bool
) -> tuple[list[list[int]], list[bool]]:
    """What follows each prompt, and whether it ends with a stop. All at once, which is quicker."""
    given = padded(pa.record_batch({"input_ids": prompts}), pad_token_id, on_left=True)
    whole = model.eval().generate(
        **{name: tensor.to(model.device) for name, tensor in given.items()},
        max_new_tokens=count,
        stopping_criteria=transformers.StoppingCriteriaList([lambda *_, **__: must_stop()]),
        do_sample=False,
        use_cache=True,
        pad_token_id=pad_token_id,
    )
    stops = np.ravel(model.generation_config.eos_token_id).tolist()
    written = [_until(tokens, stops) for tokens in whole[:, given["input_ids"].shape[1] :].tolist()]
    return written, [tokens[-1] in stops for tokens in written]


def _until(tokens: list[int], stops: list[int]) -> list[int]:
    """What follows a stop is padding."""
    return tokens[: next((at + 1 for at, token in enumerate(tokens) if token in stops), None)]
