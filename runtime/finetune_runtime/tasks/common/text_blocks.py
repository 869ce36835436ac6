"""Documents joined and cut into blocks."""

from itertools import chain
from typing import Any

import pyarrow as pa

from finetune_runtime.tasks.common.language_model import LanguageModel


class TextBlocks(LanguageModel):
    joins_rows = True

    def blocks(self, rows: pa.RecordBatch, size: int, before: list[int], after: list[int]) -> list[list[int]]:
        """`before` and `after` stand around each document. The last block is kept, however short."""
        tokens = self.processor(
            rows["text"].to_pylist(), add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        joined = list(chain.from_iterable(before + ids + after for ids in tokens["input_ids"]))
        return [joined[start : start + size] for start in range(0, len(joined), size)]


def special_tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The tokens that a tokenizer puts before and after a text."""
    probe = tokenizer(tokenizer.pad_token, return_special_tokens_mask=True)  # a text that any can spell
    ids, added = probe["input_ids"], probe["special_tokens_mask"]
    return ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]
