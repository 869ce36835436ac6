"""Answers: the completion of a prompt, or the assistant's turns of a conversation."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from finetune_runtime.data.conversations import parse_conversation
from finetune_runtime.data.file import ORIGIN, Row, bad_data
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.tasks.common.chat_template import ChatTemplate, complete_template
from finetune_runtime.tasks.common.next_token import CausalLmBase
from finetune_runtime.tasks.common.text_blocks import special_tokens_around
from finetune_runtime.tasks.common.tokens import TOKEN_IDS

Tokens = tuple[list[int], list[bool]]
"""A row's ids, and which of them are learnt."""


class Sft(CausalLmBase):
    default_max_length = 2048

    def fit_processor(self, rows: Iterator[pa.RecordBatch]) -> None:
        chats = uses_tools = False
        for batch in rows:
            if "messages" in batch.column_names and batch["messages"].null_count < len(batch):
                chats = True
                calls = pc.match_substring_regex(
                    batch["messages"], r'"(tool_calls":\s*\[\s*\{|function_call":\s*\{)'
                )
                listed = pc.match_substring(batch["tools"], "{") if "tools" in batch.column_names else calls
                uses_tools |= bool(pc.any(pc.or_kleene(calls, listed)).as_py())
        if chats:
            complete_template(self.processor, uses_tools)

    def preprocess(self, rows: pa.RecordBatch) -> dict[str, Any]:
        records = rows.to_pylist()
        pairs = iter(self._pairs([row for row in records if not row.get("messages")]))
        chats = iter(self._chats([row for row in records if row.get("messages")]))
        whole = [next(chats if row.get("messages") else pairs) for row in records]
        learnt = [marks[: self.max_length] for _, marks in whole]
        return {
            "input_ids": pa.array([ids[: self.max_length] for ids, _ in whole], TOKEN_IDS),
            "learnt": pa.array(learnt, pa.list_(pa.bool_())),
            "length": [len(ids) for ids, _ in whole],
            "targets": [sum(marks[1:]) for marks in learnt],
        }

    def load_model(self, loader: ModelLoader) -> Loaded:
        """One that stops where it was taught to."""
        loaded, tokenizer = super().load_model(loader), self.processor
        generation = loaded.model.generation_config
        stops = (
            generation.eos_token_id
            if isinstance(generation.eos_token_id, list)
            else [generation.eos_token_id]
        )
        stops = [*stops, tokenizer.eos_token_id]
        if tokenizer.chat_template and (end := ChatTemplate(tokenizer).end_of_turn):
            stops.append(tokenizer.convert_tokens_to_ids(end))
        generation.eos_token_id = [stop for stop in dict.fromkeys(stops) if stop is not None]
        return loaded

    def _pairs(self, rows: list[Row]) -> Iterator[Tokens]:
        """Each side is tokenized alone, as the prompt will be when the model is used."""
        tokenizer = self.processor
        before, end = special_tokens_around(tokenizer)[0], [tokenizer.eos_token_id]
        sides = (
            tokenizer([row[side] for row in rows], add_special_tokens=False, verbose=False)["input_ids"]
            for side in ("prompt", "completion")
        )
        for prompt, completion in zip(*sides, strict=True):
            given, answer = before + prompt, completion + ([] if completion[-1:] == end else end)
            yield given + answer, [False] * len(given) + [True] * len(answer)

    def _chats(self, rows: list[Row]) -> Iterator[Tokens]:
        template = ChatTemplate(self.processor)
        for row in rows:
            try:
                yield template.encode(parse_conversation(row["messages"], row.get("tools")), self.max_length)
            except ValueError as error:
                raise bad_data(row[ORIGIN], str(error)) from error
