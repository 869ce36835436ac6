"""What the tasks on text share: the model's vocabulary, and padding."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import transformers
from numpy.typing import NDArray

from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.tasks.base import Batch, Task

TOKEN_IDS = pa.list_(pa.int32())


def load_for_tokenizer(task: Task, loader: ModelLoader, **settings: Any) -> Loaded:
    """A model that knows the tokenizer's special tokens, and has an embedding for each of its tokens."""
    tokenizer, model = task.processor, task.spec.model
    auto_class = getattr(transformers, task.auto_class)
    if model.from_scratch:
        loaded = loader.random_weights(
            auto_class, vocab_size=len(tokenizer), **_special_ids(tokenizer) | settings
        )
    else:
        loaded = loader.weights(auto_class, **(_special_ids(tokenizer) if model.tokenizer else {}) | settings)
    if len(tokenizer) > loaded.model.get_input_embeddings().weight.shape[0] and not model.lora:
        loaded.model.resize_token_embeddings(len(tokenizer))
    return loaded


def padded(rows: pa.RecordBatch, pad_token_id: int, on_left: bool = False) -> Batch:
    lengths = pc.list_value_length(rows["input_ids"]).to_numpy()
    present = np.arange(lengths.max()) < lengths[:, None]
    if on_left:
        present = np.ascontiguousarray(present[:, ::-1])
    batch = {"attention_mask": torch.from_numpy(present).long()}
    for name, padding in (("input_ids", pad_token_id), ("token_type_ids", 0)):
        if name in rows.column_names:
            batch[name] = torch.from_numpy(pad_column(rows[name], present, padding))
    return batch


def pad_column(column: pa.Array, present: NDArray[np.bool_], padding: int) -> NDArray[np.int64]:
    values = np.full(present.shape, padding, dtype=np.int64)
    values[present] = pc.list_flatten(column).to_numpy(zero_copy_only=False)
    return values


def _special_ids(tokenizer: Any) -> dict[str, int]:
    ids = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    if ids["pad_token_id"] == ids["eos_token_id"]:  # the embedding of padding is never trained
        ids["pad_token_id"] = None
    return ids
