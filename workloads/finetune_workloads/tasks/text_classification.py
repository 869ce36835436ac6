"""One class for each text, or for each pair of texts."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy

from finetune_workloads.data.classes import class_names, numbered
from finetune_workloads.data.order import held_out
from finetune_workloads.data.tables import read_table
from finetune_workloads.inputs import Inputs
from finetune_workloads.models import ModelSource
from finetune_workloads.runs.encoded import Dataset
from finetune_workloads.tasks.protocol import Batch, Examples, Scores

_TOKEN_COLUMNS = {"input_ids": pa.int32(), "token_type_ids": pa.int8()}


def read(inputs: Inputs) -> Examples:
    data = inputs.spec.data
    wanted = data.columns.to_json()
    train = read_table(inputs.train, wanted)
    names = class_names(inputs.train, train, data.columns.label)
    train = numbered(inputs.train, train, names)
    if inputs.validation:
        validation = numbered(inputs.validation, read_table(inputs.validation, wanted), names)
    else:
        mask = held_out(train["label"].to_numpy(), data.holdout, inputs.spec.training.seed)
        train, validation = train.filter(~mask), train.filter(mask)
    return Examples(train, validation, dict(zip(names, np.bincount(train["label"]).tolist(), strict=True)))


def supports(config: Any) -> bool:
    remote = "AutoModelForSequenceClassification" in getattr(config, "auto_map", {})
    return remote or type(config) in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING


def encode(rows: pa.Table, tokenizer: Any, max_length: int) -> pa.Table:
    texts = [rows[field].to_pylist() for field in ("text", "textPair") if field in rows.column_names]
    # One token over the limit tells a row that must be cut from one that just fits.
    tokens = tokenizer(*texts, truncation=True, max_length=max_length + 1, return_attention_mask=False)
    truncated = [len(ids) > max_length for ids in tokens["input_ids"]]
    if long := np.flatnonzero(truncated).tolist():
        cut = tokenizer(
            *([side[row] for row in long] for side in texts), truncation=True, max_length=max_length
        )
        for name, column in tokens.items():
            for row, values in zip(long, cut[name], strict=True):
                column[row] = values
    columns = {
        name: pa.array(tokens[name], pa.large_list(kind))
        for name, kind in _TOKEN_COLUMNS.items()
        if name in tokens
    }
    return pa.table(columns | {"label": rows["label"], "truncated": truncated})


def load_model(source: ModelSource, dataset: Dataset, tokenizer: Any) -> Any:
    return source.load_weights(
        transformers.AutoModelForSequenceClassification,
        id2label=dict(enumerate(dataset.labels)),
        label2id={name: number for number, name in enumerate(dataset.labels)},
        problem_type="single_label_classification",
        pad_token_id=tokenizer.pad_token_id,
    )


def collate(rows: pa.Table, tokenizer: Any) -> Batch:
    lengths = pc.list_value_length(rows["input_ids"]).to_numpy()
    present = np.arange(lengths.max()) < lengths[:, None]
    if tokenizer.padding_side == "left" and tokenizer.cls_token:  # it classifies from the last position
        present = np.ascontiguousarray(present[:, ::-1])
    batch = {
        "attention_mask": torch.from_numpy(present).long(),
        "labels": torch.tensor(rows["label"].to_numpy()),
    }
    for name, padding in (("input_ids", tokenizer.pad_token_id), ("token_type_ids", 0)):
        if name in rows.column_names:
            padded = np.full(present.shape, padding, dtype=np.int64)
            padded[present] = pc.list_flatten(rows[name]).to_numpy()
            batch[name] = torch.from_numpy(padded)
    return batch


def count_targets(rows: pa.Table) -> int:
    return len(rows)


def loss(model: Any, batch: Batch) -> Tensor:
    return cross_entropy(_logits(model, batch), batch["labels"], reduction="sum")


def score(model: Any, batch: Batch) -> Tensor:
    logits, labels = _logits(model, batch), batch["labels"]
    return torch.stack([cross_entropy(logits, labels, reduction="none"), logits.argmax(-1), labels], dim=1)


def metrics(scores: Scores) -> dict[str, float]:
    from sklearn.metrics import (
        accuracy_score,
        f1_score,
        matthews_corrcoef,
    )  # a second that start-up can spare

    predicted, true = scores[:, 1].astype(int), scores[:, 2].astype(int)
    with warnings.catch_warnings(action="ignore"):  # about classes that a small validation set lacks
        return {
            "loss": float(scores[:, 0].mean()),
            "accuracy": float(accuracy_score(true, predicted)),
            "f1": float(f1_score(true, predicted, average="macro")),
            "matthews_correlation": float(matthews_corrcoef(true, predicted)),
        }


def _logits(model: Any, batch: Batch) -> Tensor:
    logits: Tensor = model(**{name: value for name, value in batch.items() if name != "labels"}).logits
    return logits.float()
