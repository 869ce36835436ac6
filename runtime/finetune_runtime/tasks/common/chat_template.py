"""Conversations through a model's chat template, and which of their tokens are the assistant's."""

import logging
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from os.path import commonprefix
from typing import Any

import numpy as np
from jinja2 import TemplateError

from finetune_api.base import Json
from finetune_runtime.data.conversations import Conversation

log = logging.getLogger(__name__)

_MARK = "\ue000answer\ue000"
_QUESTION, _ANSWER = {"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}


def complete_template(tokenizer: Any, uses_tools: bool) -> None:
    """What the data needs and the model lacks goes into the template, so that inference gets it too."""
    if not tokenizer.chat_template:
        log.info("The model has no chat template, so it is given a plain one.")
        tokenizer.chat_template = _template("plain")
    if uses_tools and not ChatTemplate(tokenizer).shows_tools():
        log.info("The model's chat template leaves tools out, so it is extended to write them as JSON.")
        tokenizer.chat_template = _template("tools") + tokenizer.get_chat_template()


@dataclass
class ChatTemplate:
    """Few templates mark the assistant's text, so it is found by rendering the conversation turn by turn."""

    tokenizer: Any

    def encode(self, conversation: Conversation, max_length: int) -> tuple[list[int], list[bool]]:
        """All ids, and which of the first `max_length` are learnt. A ValueError says what is wrong."""
        if not conversation.answers:
            raise ValueError("the conversation has no answer of the assistant to learn from.")
        turns, tools = conversation.messages, conversation.tools
        text = self._render(turns, tools)
        tokens = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts, ends = np.array(tokens["offset_mapping"]).T
        learnt = np.zeros(len(starts), dtype=bool)
        for at in conversation.answers:
            start = self._start(text, turns[:at], tools)
            if start > ends[:max_length].max():
                break
            learnt |= (ends > start) & (starts < self._end(text, start, turns[: at + 1], tools))
        if self.end_of_turn is None and conversation.answers[-1] == len(turns) - 1:
            return [*tokens["input_ids"], self.tokenizer.eos_token_id], [*learnt.tolist(), True]
        return tokens["input_ids"], learnt.tolist()

    @cached_property
    def end_of_turn(self) -> str | None:
        """The special token that follows an answer."""
        after = self._render([_QUESTION, _ANSWER], None).partition(_MARK)[2].lstrip()
        return max(filter(after.startswith, self.tokenizer.get_added_vocab()), key=len, default=None)

    def shows_tools(self) -> bool:
        tool = {"name": "listed_tool", "description": "", "parameters": {"type": "object", "properties": {}}}
        call = {"id": "a" * 9, "type": "function", "function": {"name": "called_tool", "arguments": {}}}
        turns: list[Json] = [_QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}]
        try:
            text = self._render(turns, [{"type": "function", "function": tool}])
        except ValueError:
            return False
        return "listed_tool" in text and "called_tool" in text

    def _start(self, text: str, earlier: list[Json], tools: list[Json] | None) -> int:
        header, mark, _ = self._render([*earlier, _ANSWER], tools).partition(_MARK)
        start = len(commonprefix([text, header]))
        # The texts may part only within the answer's own header, as they do where it has room for thoughts.
        if not mark or (self.end_of_turn and self.end_of_turn in header[start:]):
            raise ValueError(
                "the model's chat template does not show where an answer begins. Set spec.model.tokenizer."
            )
        return start

    def _end(self, text: str, start: int, so_far: list[Json], tools: list[Json] | None) -> int:
        if text.startswith(rendered := self._render(so_far, tools)):
            return len(rendered.rstrip())
        # The template writes the last turn in a way of its own.
        if self.end_of_turn and (found := text.find(self.end_of_turn, start)) >= 0:
            return found + len(self.end_of_turn)
        raise ValueError(
            "the model's chat template does not show where an answer ends. Set spec.model.tokenizer."
        )

    def _render(self, turns: list[Json], tools: list[Json] | None) -> str:
        try:
            return str(self.tokenizer.apply_chat_template(turns, tools=tools, tokenize=False))
        except (TemplateError, TypeError) as error:
            raise ValueError(f"the model's chat template refuses the conversation: {error}") from error


def _template(name: str) -> str:
    return (files(__package__) / f"templates/{name}.jinja").read_text()
