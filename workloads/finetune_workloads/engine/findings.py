"""What a report shows of a model beyond its metrics: its classes and mistakes, or what it writes."""

import logging
from collections import Counter
from typing import Any

import numpy as np
import torch

from finetune_workloads.runs.findings import ClassScore, Confusion, Findings, Mistake, Sample
from finetune_workloads.runs.split import Split
from finetune_workloads.tasks.causal_lm import NextToken
from finetune_workloads.tasks.classifier import Classifier
from finetune_workloads.tasks.task import Scores

log = logging.getLogger(__name__)

SHOWN = 15
SAMPLES = 3
SAMPLE_TOKENS = 64
SAMPLE_SECONDS = 5
_PROMPT_CHARACTERS = 1500


def of_classifier(task: Classifier, scores: Scores, rows: Split) -> Findings:
    """A row of `scores` holds the loss, the predicted class, the true one, and the row's number."""
    import sklearn.metrics

    names, (predicted, true, numbers) = task.labels, scores[:, 1:].T.astype(int)
    present = np.union1d(predicted, true)
    by_class = sklearn.metrics.precision_recall_fscore_support(
        true, predicted, labels=present, zero_division=0
    )
    wrong = np.flatnonzero(predicted != true)
    wrong = wrong[np.lexsort((numbers[wrong], -scores[wrong, 0]))]
    pairs = Counter(zip(true[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    return Findings(
        classes=[
            ClassScore(label=names[label], rows=int(count), precision=precision, recall=recall, f1=f1)
            for label, precision, recall, f1, count in zip(present, *by_class, strict=True)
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


def of_writer(task: NextToken, model: Any, rows: Split, dtype: torch.dtype) -> Findings:
    samples = []
    model.eval()
    try:
        for row in rows.take(np.unique(np.linspace(0, len(rows) - 1, SAMPLES).astype(int))).to_pylist():
            prompt, expected = task.prompt_and_answer(row)
            with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
                given = torch.tensor([prompt], device=model.device)
                (written,) = model.generate(
                    given,
                    attention_mask=torch.ones_like(given),
                    max_new_tokens=min(SAMPLE_TOKENS, task.max_length - len(prompt)),
                    max_time=SAMPLE_SECONDS,
                    do_sample=False,
                    use_cache=True,
                    pad_token_id=task.processor.pad_token_id,
                )
            decode = task.processor.decode
            samples.append(
                Sample(
                    prompt=decode(prompt)[-_PROMPT_CHARACTERS:],
                    generated=decode(written[len(prompt) :]),
                    expected=decode(expected[:SAMPLE_TOKENS]),
                )
            )
    except Exception:  # a model that cannot generate is trained all the same
        log.debug("The model wrote no samples.", exc_info=True)
    return Findings(samples=samples)
