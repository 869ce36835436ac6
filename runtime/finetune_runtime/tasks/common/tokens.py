"""What the tasks on text share: the model's vocabulary, tokenizing and padding."""

from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import transformers
from numpy.typing import NDArray

from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.models.lora import untrained_tokens
from finetune_runtime.run_folder.dataset import Example
from finetune_runtime.tasks.base import Batch, Task

TOKEN_IDS = pa.list_(pa.int32())
ALWAYS_TOKENIZED = 2**17
"""Characters of a text."""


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
    size = len(loaded.model.get_input_embeddings().weight)
    used = (*task.added_tokens, tokenizer.pad_token_id, tokenizer.mask_token_id or 0)
    # Many a tokenizer has a few tokens too many, and an adapter should still fit its base if none is used.
    if len(tokenizer) > size and (not model.lora or max(used) >= size):
        loaded.model.resize_token_embeddings(len(tokenizer))
    if not model.lora:
        return loaded
    new = [token for token in task.added_tokens if token >= size]
    known = [token for token in task.added_tokens if token < size]
    return replace(loaded, untrained_tokens=untrained_tokens(loaded.model, known) + new)


def token_ids(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    options = {"add_special_tokens": False, "return_attention_mask": False, "return_token_type_ids": False}
    return tokenizer(texts, verbose=False, **options)["input_ids"] if texts else []


def clipped(tokenizer: Any, text: str, tokens: int, from_end: bool = False) -> str:
    """Enough of a very long text for more than that many tokens. A tokenizer takes 500 bytes a character."""
    size = max(ALWAYS_TOKENIZED, tokens)
    while size < len(text):
        part = text[-size:] if from_end else text[:size]
        if len(token_ids(tokenizer, [part])[0]) > 2 * tokens:
            return part
        size *= 8
    return text


def show_tokens(tokenizer: Any, ids: list[int], learnt: list[bool]) -> Example:
    """Each span is decoded in its place, since some tokenizers drop the space before a first word."""
    decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    spans, start, end = list[tuple[str, bool]](), 0, 0
    for is_learnt, run in groupby(learnt):
        end += len(list(run))
        spans.append(((so_far := decode(ids[:end]))[start:], is_learnt))
        start = len(so_far)
    marked = "".join(f"⟦{span}⟧" if is_learnt else span for span, is_learnt in spans)
    return Example(decode(ids), [span for span, is_learnt in spans if is_learnt], marked)


def padded(rows: pa.RecordBatch, pad_token_id: int, on_left: bool = False) -> Batch:
    lengths = pc.list_value_length(rows["input_ids"]).to_numpy()
    present = np.arange(lengths.max()) < lengths[:, None]
    if on_left:
        present = present[:, ::-1].copy()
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
