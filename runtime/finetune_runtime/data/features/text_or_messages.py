from typing import Any

from finetune_runtime.data.features.base import Feature


class TextOrMessages(Feature):
    @classmethod
    def takes_nested(cls, cell: Any) -> bool:
        return isinstance(cell, list) and all(
            isinstance(each, dict) and each.keys() & {"role", "from"} for each in cell
        )

    @classmethod
    def could_be(cls, values: list[str]) -> bool:
        return True
