from typing import Any

from finetune_runtime.data.conversations import holds_messages
from finetune_runtime.data.features.base import Feature


class Messages(Feature):
    """A conversation."""

    @classmethod
    def takes_nested(cls, cell: Any) -> bool:
        return True

    @classmethod
    def recognize(cls, values: list[str], by_name: bool) -> bool:
        return any(map(holds_messages, values))

    @classmethod
    def could_be(cls, values: list[str]) -> bool:
        return True

    @classmethod
    def likeness(cls, values: list[str]) -> tuple[float, ...]:
        return (sum(map(holds_messages, values)),)
