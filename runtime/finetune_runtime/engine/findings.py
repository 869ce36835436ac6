"""What a report shows of a model beyond its metrics: its classes and mistakes, or what it writes."""

import logging
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.run_folder.findings import ClassScore, Confusion, Findings, Mistake, Sample
from finetune_runtime.tasks.base import Scores, on_device
from finetune_runtime.tasks.causal_lm import CausalLmBase
from finetune_runtime.tasks.common.class_counts import ClassCounts
from finetune_runtime.tasks.common.classifier import Classifier
from finetune_runtime.tasks.common.tokens import padded

log = logging.getLogger(__name__)

SHOWN = 15
SAMPLES = 3
SAMPLE_TOKENS = 64
SAMPLE_SECONDS = 5
_PROMPT_CHARACTERS = 1500


def of_classifier(task: Classifier, scores: Scores, rows: ArrowDataset) -> Findings:
    """A row of `scores` holds the loss, the predicted class, the true one, and the row's number."""
    names, (predicted, true, numbers) = task.labels, scores[:, 1:].T.astype(int)
    counts = ClassCounts.of(scores)
    by_class = counts.classes, counts.precision, counts.recall, counts.f1, counts.true
    wrong = np.flatnonzero(predicted != true)
    wrong = wrong[np.lexsort((numbers[wrong], -scores[wrong, 0]))]
    pairs = Counter(zip(true[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    return Findings(
        classes=[
            ClassScore(label=names[label], rows=int(count), precision=precision, recall=recall, f1=f1)
            for label, precision, recall, f1, count in zip(*by_class, strict=True)
        ],
        confusions=[
            Confusion(label=names[label], predicted=names[taken_for], rows=count)
            for (label, taken_for), count in pairs.most_common(SHOWN)
        ],
        mistakes=[
            Mistake(
                label=names[true[at]],
                predicted=names[predicted[at]],
                loss=scores[at, 0],
                **task.shown(rows.take(numbers[at : at + 1]).to_pylist()[0]),
            )
            for at in wrong[:SHOWN]
        ],
    )


def of_writer(task: CausalLmBase, model: Any, rows: ArrowDataset, dtype: torch.dtype) -> Findings:
    chosen = rows.take(np.unique(np.linspace(0, len(rows) - 1, SAMPLES).astype(int))).to_pylist()
    count, decode = min(SAMPLE_TOKENS, task.max_length // 2), task.processor.decode
    try:
        prompts, answers = zip(*map(task.prompt_and_answer, chosen), strict=True)
        endings = [prompt[count - task.max_length :] for prompt in prompts]  # which leave room to write
        written = _write(model, endings, count, task.processor.pad_token_id, dtype)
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


def _write(
    model: Any, prompts: list[list[int]], count: int, pad_token_id: int, dtype: torch.dtype
) -> list[list[int]]:
    """All at once, so that the weights are read once for each token."""
    given = padded(pa.record_batch({"input_ids": prompts}), pad_token_id, on_left=True)
    with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
        whole = model.eval().generate(
            **on_device(given, model.device),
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
