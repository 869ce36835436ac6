from typing import Any

from finetune_runtime.data.features.base import Feature


class Json(Feature):
    """Text, lists and objects, which the task makes sense of."""

    when_empty = "keep"

    @classmethod
    def takes_nested(cls, cell: Any) -> bool:
        return True

    @classmethod
    def could_be(cls, values: list[str]) -> bool:
        return True
