"""Extends a chat template until it loses nothing of the data. The export has the result.

An extension is a few lines of Jinja, put before the template, that rewrite the messages into a form that it
can write.
"""

from dataclasses import dataclass, field
from importlib.resources import files
from itertools import combinations, pairwise
from typing import Any

from finetune_api.base import Json
from finetune_runtime.data.conversations import REASONING, Conversation, split_thoughts
from finetune_runtime.data.file import bad_data
from finetune_runtime.tasks.chat.template import ChatTemplate

EXTENSIONS = {
    "thinking": "to let the model reason by default",
    "developer": "to take a developer's message for a system prompt",
    "call_ids": "to give tool calls ids of nine characters",
    "arguments": "to write the arguments of tool calls as JSON",
    "tools": "to list the tools in the system prompt",
    "calls": "to write tool calls and their results between tags",
    "alternating": "to join system prompts, and messages that follow each other, into the user's turn",
}


@dataclass
class Shapes:
    """A few conversations that have every kind of turn in the data, after every kind that it follows."""

    samples: list[tuple[Conversation, str]] = field(default_factory=list)
    _seen: set[object] = field(default_factory=set)

    def add(self, conversation: Conversation, origin: str) -> None:
        kinds = [bool(conversation.tools), *map(_kind, conversation.messages[: conversation.answers[-1] + 1])]
        if not (pairs := set(pairwise(kinds))) <= self._seen:
            self._seen |= pairs
            self.samples.append((_with_marks(conversation), origin))


def extend_template(tokenizer: Any, shapes: Shapes, max_length: int) -> list[str]:
    """Changes the tokenizer's template as little as will do, and says how."""
    notes = []
    if not tokenizer.chat_template:
        notes.append("The model has no chat template, so it is given a plain one.")
        tokenizer.chat_template = _source("plain")
    own = tokenizer.get_chat_template(tools=[] if any(each.tools for each, _ in shapes.samples) else None)
    closest = None
    for names in (some for count in range(len(EXTENSIONS) + 1) for some in combinations(EXTENSIONS, count)):
        template = ChatTemplate(tokenizer, "".join(map(_source, names)) + own)
        for passed, (sample, origin) in enumerate(shapes.samples):
            if problem := _loss_in(template, sample, max_length):
                closest = closest if closest and closest[0] >= passed else (passed, origin, problem)
                break
        else:
            tokenizer.chat_template = template.source
            return notes + [f"The chat template is extended {EXTENSIONS[name]}." for name in names]
    assert closest
    raise bad_data(closest[1], f"{closest[2]} Change the row, or set spec.model.tokenizer.")


def _kind(turn: Json) -> tuple[object, ...]:
    calls = turn.get("tool_calls", ())
    id_lengths = frozenset(len(str(call.get("id", ""))) == 9 for call in calls)
    return turn["role"], bool(turn["content"]), _reasons(turn), min(len(calls), 2), id_lengths


def _reasons(turn: Json) -> bool:
    return turn["role"] == "assistant" and (REASONING in turn or bool(split_thoughts(turn["content"])[0]))


def _with_marks(conversation: Conversation) -> Conversation:
    """Each text becomes a word that names it, which no template escapes or edits."""
    turns = []
    for at, turn in enumerate(conversation.messages):
        turn = turn | {"content": turn["content"] and f"{turn['role']}_message_{at}_"}
        if _reasons(conversation.messages[at]):
            turn[REASONING] = f"reasoning_{at}_"
        if "tool_calls" in turn:
            turn["tool_calls"] = [
                call
                | {"function": {"name": f"tool_call_{at}_{n}_", "arguments": {"a": f"arguments_{at}_{n}_"}}}
                for n, call in enumerate(turn["tool_calls"])
            ]
        turns.append(turn)
    tools = [
        tool | {"function": tool["function"] | {"name": f"tools_{number}_"}}
        for number, tool in enumerate(conversation.tools or ())
    ]
    return Conversation(turns, tools or None)


def _loss_in(template: ChatTemplate, marked: Conversation, max_length: int) -> str | None:
    try:
        exchanges = template.exchanges(marked, max_length)
    except ValueError as error:
        return f"{error}".rstrip(".") + "."
    turns, tools = marked.messages, [tool["function"]["name"] for tool in marked.tools or ()]
    for at, (prompt, answer) in zip(marked.answers, exchanges, strict=False):
        # What the assistant said or thought beside a call is learnt in its own turn, and may go afterwards.
        given = [mark for turn in turns[:at] for mark in _calls(turn) or [turn["content"]]] + tools
        own = [turns[at]["content"], turns[at].get(REASONING, ""), *_calls(turns[at])]
        if lost := [mark for mark in given if mark not in prompt] + [m for m in own if m not in answer]:
            return (
                f"the model's chat template leaves out the {lost[0].rstrip('_0123456789').replace('_', ' ')}."
            )
        if any(mark and mark in answer for mark in given):
            return "the model's chat template does not show where an answer begins."
        if REASONING in turns[at] and _forbids_reasoning(template, marked, at, prompt):
            return "the model's chat template closes the reasoning before an answer that has some."
    return None


def _forbids_reasoning(template: ChatTemplate, marked: Conversation, at: int, prompt: str) -> bool:
    """Whether the prompt is another one with reasoning turned on."""
    allowing = ChatTemplate(template.tokenizer, _source("thinking") + str(template.source))
    so_far = Conversation(
        [turn | {"weight": n == at} for n, turn in enumerate(marked.messages)], marked.tools
    )
    return allowing.exchanges(so_far, 0)[0][0] != prompt


def _calls(turn: Json) -> list[str]:
    functions = (call["function"] for call in turn.get("tool_calls", ()))
    return [mark for function in functions for mark in (function["name"], function["arguments"]["a"])]


def _source(name: str) -> str:
    return (files(__package__) / f"templates/{name}.jinja").read_text()
