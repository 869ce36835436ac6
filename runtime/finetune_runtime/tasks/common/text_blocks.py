"""Documents joined and cut into blocks."""

import re
from typing import Any

import pyarrow as pa

from finetune_runtime.tasks.common.language_model import LanguageModel
from finetune_runtime.tasks.common.tokens import ALWAYS_TOKENIZED, token_ids


class TextBlocks(LanguageModel):
    joins_rows = True

    def blocks(self, rows: pa.RecordBatch, size: int, before: list[int], after: list[int]) -> list[list[int]]:
        """`before` and `after` stand around each document. The last block is kept, however short."""
        texts = rows["text"].to_pylist()
        short = iter(token_ids(self.processor, [text for text in texts if len(text) <= ALWAYS_TOKENIZED]))
        joined: list[int] = []
        for text in texts:
            ids = next(short) if len(text) <= ALWAYS_TOKENIZED else self._in_parts(text)
            joined += [] if ids[: len(before)] == before else before
            joined += ids
            joined += [] if ids[len(ids) - len(after) :] == after else after
        return [joined[start : start + size] for start in range(0, len(joined), size)]

    def _in_parts(self, text: str) -> list[int]:
        """Which end before a space if there is one, where a token ends anyway."""
        parts = re.findall(
            rf"(?s).{{1,{ALWAYS_TOKENIZED}}}(?:\Z|(?<=\S)(?= ))|.{{1,{ALWAYS_TOKENIZED}}}", text
        )
        return [token for part in parts for token in token_ids(self.processor, [part])[0]]


def with_start(tokenizer: Any, prompts: list[list[int]]) -> list[list[int]]:
    """With the tokens that the tokenizer puts before a text, once, and none of those that it puts after."""
    before = special_tokens_around(tokenizer)[0]
    return [ids if ids[: len(before)] == before else before + ids for ids in prompts]


def special_tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The tokens that a tokenizer puts before and after a text."""
    probe = tokenizer(tokenizer.pad_token, return_special_tokens_mask=True)  # a text that any can spell
    ids, added = probe["input_ids"], probe["special_tokens_mask"]
    return ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]
