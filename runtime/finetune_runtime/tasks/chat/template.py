"""What a chat template prompts the model with before each answer, and how it writes that answer.

Few templates mark the assistant's text, and many write a turn differently once another follows it. So each
answer is found by rendering the conversation up to it.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from typing import Any

from finetune_api.base import Json
from finetune_runtime.data.conversations import REASONING, Conversation, split_thoughts

_MARK = "\ue000mark\ue000"
_QUESTION, _ANSWER = {"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}
_FUNCTION = {"name": "f", "arguments": {"a": "b"}}
_CALL = _ANSWER | {"content": "", "tool_calls": [{"id": "a" * 9, "type": "function", "function": _FUNCTION}]}
_RESULT = {"role": "tool", "tool_call_id": "a" * 9, "name": "f", "content": "!"}
_OPEN, _CLOSE = "<think>", "</think>"
_NO_THOUGHTS = re.compile(rf"\A\s*({_OPEN}\s*)?{_CLOSE}")
_ANSWERS_BETWEEN_COUNTS = 16


@dataclass
class ChatTemplate:
    """A ValueError says why a conversation cannot be written."""

    tokenizer: Any
    source: str | None = None
    """By default the tokenizer's own."""

    def exchanges(self, conversation: Conversation, max_length: int) -> list[tuple[str, str]]:
        """Each answer's prompt, as inference renders it, and the answer with the token that ends it.

        It may leave out those that begin after `max_length` tokens.
        """
        turns, tools, found = self._tidied(conversation.messages), conversation.tools, []
        for number, at in enumerate(conversation.answers, 1):
            prompt = self._render(turns[:at], tools, True) if at else self._header(tools)
            found.append((prompt, self._answer(prompt, turns[: at + 1], tools)))
            if number % _ANSWERS_BETWEEN_COUNTS == 0 and len(self.tokenizer.tokenize(prompt)) > max_length:
                break
        return found

    @cached_property
    def end(self) -> str:
        """The token that ends an answer. Without one of its own, that is what begins the next turn."""
        token = self._closing[0] or self._opening(self._after_answer(_QUESTION)) or self.tokenizer.eos_token
        return str(token)

    @cached_property
    def end_in_history(self) -> str:
        """What takes its place once a question follows, unless that may also stand within an answer."""
        token = self._opening(self._after_answer(_QUESTION))
        thinking = self._probe([_QUESTION, _ANSWER | _reasoning(_MARK)]).split(_MARK)[1:-1]
        return token if token and not any(token in text for text in thinking) else self.end

    @cached_property
    def end_of_call(self) -> str:
        called = self._probe([_QUESTION, _CALL])
        if self._closing[0]:
            body = called.removesuffix(self._closing[1]).rstrip()
            return max(filter(body.endswith, self.added_tokens), key=len, default=self.end)
        answered = self._probe([_QUESTION, _CALL, _RESULT])
        return (answered.startswith(called) and self._opening(answered[len(called) :])) or self.end

    @property
    def stops(self) -> list[str]:
        return list(dict.fromkeys([self.end, self.end_in_history, self.end_of_call]))

    @cached_property
    def added_tokens(self) -> list[str]:
        """Those that it writes. A tokenizer never joins one with the text around it."""
        text = self._probe([_QUESTION, _ANSWER, _QUESTION], True) + self._probe([_QUESTION, _ANSWER])
        text += self._probe([_QUESTION, _CALL]) + self._probe([_QUESTION, _CALL, _RESULT], True)
        return [token for token in self.tokenizer.get_added_vocab() if token.strip() and token in text]

    @cached_property
    def shows_reasoning(self) -> bool:
        return _MARK in self._probe([_QUESTION, _ANSWER | {"content": "!"} | _reasoning(_MARK)])

    @cached_property
    def _closing(self) -> tuple[str | None, str]:
        """The first added token after the last answer, and what it writes after that."""
        after = self._after_answer()
        present = (token for token in self.added_tokens if token in after)
        token = min(present, key=lambda token: (after.index(token), -len(token)), default=None)
        return token, after.partition(token)[2] if token else ""

    @cached_property
    def _special_tokens(self) -> tuple[str, re.Pattern[str]]:
        """What it writes before a conversation and after an answer, and the data may have there too."""
        start = self.tokenizer.bos_token or ""
        ends = "|".join(map(re.escape, {self.end, self.tokenizer.eos_token}))
        return start if self._probe([_QUESTION]).startswith(start) else "", re.compile(
            rf"(?:(?:{ends})\s*)+\Z"
        )

    def _tidied(self, messages: list[Json]) -> list[Json]:
        start, ends = self._special_tokens
        turns = [messages[0] | {"content": messages[0]["content"].removeprefix(start)}, *messages[1:]]
        for at, turn in enumerate(turns):
            if turn["role"] == "assistant":
                turn = turn | {"content": ends.sub("", turn["content"])}
                if not (reasoning := turn.get(REASONING)) and self.shows_reasoning:
                    reasoning, turn["content"] = split_thoughts(turn["content"])
                turns[at] = turn | _reasoning(reasoning) if reasoning else turn
        return turns

    def _answer(self, prompt: str, turns: list[Json], tools: list[Json] | None) -> str:
        whole, turn = self._render(turns, tools), turns[-1]
        text = whole[len(prompt) :] if whole.startswith(prompt) else self._after_header(turns, tools)
        text = _with_what_is_left_out(text, turn, self.shows_reasoning, prompt[-40:].rstrip().endswith(_OPEN))
        end = self.end_of_call if "tool_calls" in turn else self.end
        if not self._closing[0]:
            return text.rstrip() + end
        text = text.removesuffix(self._closing[1]).rstrip()
        return text if text.endswith((end, self.end)) else text + end

    def _after_header(self, turns: list[Json], tools: list[Json] | None) -> str:
        """For a template that writes earlier turns, or the answer's header, differently in a prompt."""
        *earlier, answer = turns
        earlier[-1:] = [turn | {"content": turn["content"] + _MARK} for turn in earlier[-1:]]
        header = (self._render(earlier, tools, True) if earlier else self._header(tools)).rpartition(_MARK)[2]
        text = self._render([*earlier, answer], tools).rpartition(_MARK)[2]
        shared = commonprefix([header, text])
        return text[len(shared if shared == header else re.sub(r"<[^<>\s]*\Z", "", shared)) :]

    def _header(self, tools: list[Json] | None) -> str:
        """Of an answer that comes first. transformers renders no prompt without a message."""
        return self._render([_ANSWER], tools).partition(_MARK)[0]

    def _after_answer(self, *following: Json) -> str:
        return self._probe([_QUESTION, _ANSWER, *following]).partition(_MARK)[2]

    def _opening(self, text: str) -> str | None:
        return max(filter(text.lstrip().startswith, self.added_tokens), key=len, default=None)

    def _probe(self, turns: list[Json], prompts: bool = False) -> str:
        try:
            return self._render(turns, None, prompts)
        except ValueError:
            return ""

    def _render(self, turns: list[Json], tools: list[Json] | None, prompts: bool = False) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                turns, tools, chat_template=self.source, add_generation_prompt=prompts, tokenize=False
            )
        except Exception as error:  # a template may raise anything
            raise ValueError(f"the model's chat template refuses the conversation: {error}") from error
        return text


def _reasoning(text: str) -> Json:
    return {REASONING: text, "thinking": text}  # templates differ in its name


def _with_what_is_left_out(text: str, turn: Json, shows_reasoning: bool, is_thinking: bool) -> str:
    """Many templates drop an answer's reasoning, or the words beside a call, as history should.

    `is_thinking` says that the prompt ends by opening the reasoning.
    """
    content, reasoning = turn["content"], turn.get(REASONING, "").strip()
    thoughts, close, rest = content.rpartition(_CLOSE)
    if "tool_calls" in turn and rest.strip() not in text:
        text = f"{rest}\n{text}"
    if close and (_CLOSE not in text or (thoughts.replace(_OPEN, "").strip() and _NO_THOUGHTS.match(text))):
        text = thoughts + close + _NO_THOUGHTS.sub("", text)
    if reasoning and not (shows_reasoning and reasoning in text):
        text = f"{_OPEN}\n{reasoning}\n{_CLOSE}\n\n{_NO_THOUGHTS.sub('', text).lstrip()}"
    if not is_thinking:
        return text
    return re.sub(rf"\A\s*{_OPEN}\n?", "", text) if _CLOSE in text else f"\n{_CLOSE}\n\n{text}"
