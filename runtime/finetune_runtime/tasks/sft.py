"""Answers: the completion of a prompt, or the assistant's turns of a conversation."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from finetune_api.base import Json
from finetune_runtime.data.conversations import Conversation, conversation_in, plain_prompt
from finetune_runtime.data.file import ORIGIN, Row, bad_data
from finetune_runtime.models.loader import Loaded, ModelLoader
from finetune_runtime.tasks.chat.extension import Shapes, extend_template
from finetune_runtime.tasks.chat.rows import ChatEncoder, Pieces
from finetune_runtime.tasks.chat.template import ChatTemplate
from finetune_runtime.tasks.common.generation import add_stops
from finetune_runtime.tasks.common.next_token import CausalLmBase
from finetune_runtime.tasks.common.text_blocks import with_start
from finetune_runtime.tasks.common.tokens import TOKEN_IDS, clipped, token_ids


class Sft(CausalLmBase):
    default_max_length = 2048
    _as_chat = False

    @property
    def usage(self) -> Json:
        tokenizer = self.processor
        chat = bool(self.statistics.get("conversations", tokenizer.chat_template))
        stops = [tokenizer.eos_token, *(ChatTemplate(tokenizer).stops if chat else ())]
        return {"chat": chat, "stops": tokenizer.convert_tokens_to_ids(list(dict.fromkeys(stops)))}

    def fit_processor(self, rows: Iterator[pa.RecordBatch]) -> None:
        self._as_chat = self.spec.data.as_chat and bool(self.processor.chat_template)
        shapes, conversations, unanswered = Shapes(), 0, 0
        for row in (row for batch in rows for row in batch.to_pylist()):
            if conversation := self._conversation(row):
                shapes.add(conversation, row[ORIGIN])
                conversations += 1
                unanswered += conversation.answers[-1] < len(conversation.messages) - 1
        self.statistics = {"conversations": conversations}
        if conversations:
            self.notes += extend_template(self.processor, shapes, self.max_length)
        if unanswered:
            self.cautions.append(
                f"Conversations with messages after the last answer, which teach nothing: {unanswered:,}."
            )

    def preprocess(self, rows: pa.RecordBatch) -> dict[str, Any]:
        records, template = rows.to_pylist(), ChatTemplate(self.processor)
        conversations, exchanges = list(map(self._conversation, records)), []
        for row, conversation in zip(records, conversations, strict=True):
            with _blaming(row):
                exchanges += [template.exchanges(conversation, self.max_length)] if conversation else []
        chats = iter(ChatEncoder(template, self.max_length).encode(exchanges) if exchanges else ())
        pairs = self._pairs([row for row, each in zip(records, conversations, strict=True) if not each])
        encoded, inputs = list[Pieces](), list[str]()
        for row, conversation in zip(records, conversations, strict=True):
            encoded += (own := next(chats) if conversation else [next(pairs)])
            inputs += [_asked_in(conversation) if conversation else plain_prompt(row)] * len(own)
        learnt = [
            np.repeat(np.arange(len(row)) % 2 == 1, list(map(len, row)))[: self.max_length] for row in encoded
        ]
        return {
            "input_ids": pa.array(
                [list(chain.from_iterable(row))[: self.max_length] for row in encoded], TOKEN_IDS
            ),
            "learnt": pa.array(learnt, pa.list_(pa.bool_())),
            "length": [sum(map(len, row)) for row in encoded],
            "targets": [np.count_nonzero(marks[1:]) for marks in learnt],
            "inputs": inputs,
        }

    def load_model(self, loader: ModelLoader) -> Loaded:
        """One that stops where it was taught to."""
        loaded = super().load_model(loader)
        add_stops(loaded.model, self.usage["stops"])
        return loaded

    def _conversation(self, row: Row) -> Conversation | None:
        with _blaming(row):
            conversation = conversation_in(row, self._as_chat)
            if conversation and not conversation.answers:
                raise ValueError("the conversation has no answer of the assistant to learn from.")
        return conversation

    def _pairs(self, rows: list[Row]) -> Iterator[Pieces]:
        """Each side is tokenized alone, as the prompt will be when the model is used."""
        tokenizer, end = self.processor, self.processor.eos_token
        completions = (row["completion"] for row in rows)
        ended = [
            text.rstrip().removesuffix(end) if text.rstrip().endswith(end) else text for text in completions
        ]
        prompts, answers = (
            token_ids(tokenizer, [clipped(tokenizer, text, self.max_length) for text in texts])
            for texts in (map(plain_prompt, rows), ended)
        )
        for prompt, answer in zip(with_start(tokenizer, prompts), answers, strict=True):
            yield [prompt, [*answer, tokenizer.eos_token_id]]


def _asked_in(conversation: Conversation) -> str:
    """Conversations that differ only in their answers have the same input."""
    asked = [turn["content"] for turn in conversation.messages if turn["role"] != "assistant"]
    return " \0 ".join(asked) or json.dumps(conversation.messages)


@contextmanager
def _blaming(row: Row) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise bad_data(row[ORIGIN], str(error)) from error
