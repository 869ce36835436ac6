"""Conversations in their published forms, brought into the one that chat templates take.

Those are OpenAI's, Anthropic's, Hugging Face's, TRL's, ShareGPT's and Alpaca's.
A ValueError says what is wrong.
"""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from finetune_api.base import Json
from finetune_runtime.data.file import TOO_DEEP, Row, is_too_deep

REASONING = "reasoning_content"

_CALL = "function_call"
_ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant"),
    **dict.fromkeys((_CALL, "tool_call"), _CALL),
    **dict.fromkeys(
        ("tool", "observation", "function", "function_response", "tool_response", "ipython"), "tool"
    ),
}
_LIST_OF_MESSAGES = re.compile(r"""\s*\[\s*\{.*?["'](role|from)["']\s*:""", re.DOTALL)
_THOUGHTS = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)


@dataclass(frozen=True)
class Conversation:
    messages: list[Json]
    tools: list[Json] | None = None

    @property
    def answers(self) -> list[int]:
        """The turns to learn from. A weight of 0 marks one that is only context."""
        turns = enumerate(self.messages)
        return [at for at, turn in turns if turn["role"] == "assistant" and turn.get("weight", 1)]


def holds_messages(cell: str) -> bool:
    return bool(_LIST_OF_MESSAGES.match(cell))


def conversation_in(row: Row, as_chat: bool) -> Conversation | None:
    """None for a prompt and a completion that are to be joined as they are."""
    if _filled(row, "messages"):
        turns = _turns(row["messages"], "messages")
    elif not (row.get("prompt") and row.get("completion")):
        raise ValueError("the conversation is empty. Fill it, or remove the row.")
    elif (
        as_chat
        or _filled(row, "history")
        or holds_messages(row["prompt"])
        or holds_messages(row["completion"])
    ):
        turns = [*_history(row), *_prompt(row), *_completion(row["completion"])]
    else:
        return None
    if (system := _filled(row, "system")) and not any(turn["content"] == system for turn in turns[:1]):
        turns.insert(0, {"role": "system", "content": system})
    return Conversation(turns, _tools(tools) if (tools := _filled(row, "tools")) else None)


def plain_prompt(row: Row, parts: tuple[str, ...] = ("system", "tools", "prompt", "input")) -> str:
    return "\n\n".join(filter(None, (_filled(row, part) for part in parts)))


def split_thoughts(content: str) -> tuple[str, str]:
    """The reasoning between <think> tags at a text's start, and the rest."""
    found = _THOUGHTS.match(content)
    return (found[1].strip(), content[found.end() :]) if found else ("", content)


def _filled(row: Row, column: str) -> str | None:
    cell: str | None = row.get(column)
    is_empty = (
        not cell or cell.isspace() or (column in ("history", "tools") and cell.strip() in ("[]", "null"))
    )
    return None if is_empty else cell


def _prompt(row: Row) -> list[Json]:
    if not holds_messages(row["prompt"]):
        return [{"role": "user", "content": plain_prompt(row, ("prompt", "input"))}]
    if _filled(row, "input"):
        raise ValueError("a prompt that is a list of messages cannot have an input. Put that into a message.")
    return [
        turn | {"weight": 0} if turn["role"] == "assistant" else turn
        for turn in _turns(row["prompt"], "prompt")
    ]


def _completion(cell: str) -> list[Json]:
    return _turns(cell, "completion") if holds_messages(cell) else [{"role": "assistant", "content": cell}]


def _history(row: Row) -> list[Json]:
    if not (cell := _filled(row, "history")) or holds_messages(cell):
        return _turns(cell, "history") if cell else []
    pairs = _decoded(cell)
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError("history should be a list of pairs, each a prompt and its completion.")
    return [
        {"role": role, "content": _text(text)}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _decoded(value: Any) -> Any:
    """A cell's JSON, or the literal that pandas writes into a CSV. None if it is neither."""
    if not isinstance(value, str):
        return value
    for decode in (json.loads, _literal):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            decoded = decode(value)
            break
    else:
        return None
    if isinstance(decoded, list | dict) and is_too_deep(decoded):
        raise ValueError(TOO_DEEP)
    return decoded


def _literal(text: str) -> Any:
    return json.loads(json.dumps(ast.literal_eval(text.strip())))


def _objects(value: Any, name: str) -> list[Json]:
    value = _decoded(value)
    items = list(map(_decoded, value)) if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError(f"{name} should be a JSON list of objects.")
    return items


def _tools(cell: str) -> list[Json]:
    tools = _objects(cell, "tools")
    if not all(
        isinstance(function := tool.get("function", tool), dict) and "name" in function for tool in tools
    ):
        raise ValueError("a tool has no function's name.")
    return [
        tool if "function" in tool else {"type": "function", "function": _function(tool)} for tool in tools
    ]


def _function(tool: Json) -> Json:
    return {
        "parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"
    }


def _turns(cell: str, name: str) -> list[Json]:
    return [turn for written in _objects(cell, name) for turn in _turns_of(written)]


def _turns_of(written: Json) -> Iterator[Json]:
    """One, unless its parts hold tools' results."""
    turn = {key: value for key, value in written.items() if value is not None}
    role = turn.pop("role", None) or turn.pop("from", None)
    if not isinstance(role, str):
        raise ValueError(
            f"each message should have a role and content; one has {', '.join(turn) or 'nothing'}."
        )
    if not (known := _ROLES.get(role.strip().lower())):
        raise ValueError(f"the role {role!r:.40} should be system, developer, user, assistant or tool.")
    content = next((turn.pop(key) for key in ("content", "value", "parts") if key in turn), None)
    calls = _objects(turn.pop("tool_calls", None) or turn.pop(_CALL, []), "tool_calls")
    thoughts = [turn.pop(key) for key in (REASONING, "thinking", "reasoning") if key in turn][:1]
    if known == _CALL:
        thought, content = split_thoughts(content) if isinstance(content, str) else ("", content)
        known, content, calls, thoughts = "assistant", "", _objects(content, role), [*thoughts, thought]
    elif isinstance(content, list) and known == "tool" and not all(map(_is_text_part, content)):
        content = json.dumps(content, ensure_ascii=False)
    elif isinstance(content, list):
        parts, content = content, ""
        for part in parts:
            match part:
                case {"type": "thinking" | "reasoning"}:
                    thoughts.append(part.get("thinking") or part.get("reasoning") or part.get("text") or "")
                case {"type": "tool_use"}:
                    calls.append(part | {"arguments": part.get("input")})
                case {"type": "tool_result"}:
                    result = {"role": "tool", "tool_call_id": part.get("tool_use_id")}
                    yield from _turns_of(result | {"content": part.get("content", "")})
                case _:
                    content += _text([part])
        if (
            any(isinstance(part, dict) and part.get("type") == "tool_result" for part in parts)
            and not content
        ):
            return
    if content is None and not calls:
        raise ValueError(f"a message of the {known} has no content.")
    for flag in ("loss", "train"):
        if flag in turn:
            turn["weight"] = turn.pop(flag)
    if reasoning := "".join(map(_text, thoughts)):
        turn[REASONING] = reasoning
    if calls:
        turn["tool_calls"] = [_call(call) for call in calls]
    yield {"role": known, "content": _text("" if content is None else content)} | turn


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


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
    # As text, a template would quote them a second time.
    if (arguments := _decoded(function.get("arguments") or function.get("parameters") or {})) is None:
        raise ValueError(f"the arguments of {function['name']} are not JSON.")
    named = {"id": call["id"]} if "id" in call else {}
    return named | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
