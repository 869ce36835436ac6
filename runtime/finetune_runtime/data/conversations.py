"""Conversations as OpenAI's files and Hugging Face's write them, in the form that chat templates take."""

import json
from dataclasses import dataclass
from typing import Any

from finetune_api.base import Json


@dataclass(frozen=True)
class Conversation:
    messages: list[Json]
    tools: list[Json] | None

    @property
    def answers(self) -> list[int]:
        """The turns to learn from. A weight of 0 marks one that is only context."""
        return [
            at
            for at, turn in enumerate(self.messages)
            if turn["role"] == "assistant" and turn.get("weight", 1)
        ]


def parse_conversation(messages: str, tools: str | None) -> Conversation:
    """Raises ValueError with what is wrong."""
    return Conversation(
        [_turn(turn) for turn in _objects(messages, "messages")],
        _objects(tools, "tools") or None if tools and tools.strip() else None,
    )


def _objects(value: Any, name: str) -> list[Json]:
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{name} should be a JSON list of objects.")
    return value


def _turn(written: Json) -> Json:
    turn = {key: value for key, value in written.items() if value is not None}
    if not isinstance(turn.get("role"), str):
        raise ValueError(
            f"each message should have a role and content; one has {', '.join(turn) or 'nothing'}."
        )
    turn["role"] = turn["role"].strip().lower()
    if turn["role"] not in ("system", "developer", "user", "assistant", "tool"):
        raise ValueError(f"the role {turn['role']!r} should be system, developer, user, assistant or tool.")
    if "function_call" in turn:
        turn["tool_calls"] = [turn.pop("function_call")]
    if calls := _objects(turn.pop("tool_calls", []), "tool_calls"):
        turn["tool_calls"] = [_call(call) for call in calls]
    elif "content" not in turn:
        raise ValueError(f"a message of the {turn['role']} has no content.")
    return turn | {"content": _text(turn.get("content", ""))}


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if all(isinstance(part, str) for part in parts):
            return "".join(map(str, parts))
        raise ValueError("a message has a part that is not text. sft trains on text alone.")
    return json.dumps(content, ensure_ascii=False)


def _call(call: Json) -> Json:
    function = call.get("function", call)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError("a tool call has no function's name.")
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):  # a template would quote it a second time
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            raise ValueError(f"the arguments of {function['name']} are not JSON.") from None
    named = {"id": call["id"]} if "id" in call else {}
    return named | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
