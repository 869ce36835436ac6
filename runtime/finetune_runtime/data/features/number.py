import math
import re
from typing import Any

from finetune_api.spec import Data
from finetune_runtime.data.features.base import Target
from finetune_runtime.data.file import bad_data

LARGEST = 1e30
"""An export computes in fp32."""

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}))")  # 1,000 may be either
_DOT_FOR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


class Number(Target):
    def __init__(self, name: str, data: Data) -> None:
        super().__init__(name, data)
        self._count, self._mean, self._squares = 0, 0.0, 0.0
        self._has_commas, self._doubtful = False, list[tuple[str, str]]()

    @classmethod
    def recognize(cls, values: list[str], by_name: bool) -> bool:
        """Whole numbers may as well be classes, or the rows' ids. Bad cells are left for `parse` to name."""
        filled = [value for value in values if value.strip()]
        numbers = [number for number in map(_number, filled) if number is not None]
        if not numbers or len(numbers) < 0.8 * len(filled):
            return False
        different = set(numbers)
        is_sparse = max(different) - min(different) > 2 * len(different)
        are_amounts = by_name and is_sparse and len(different) > max(20, len(numbers) / 10)
        fractions = [number for number in numbers if number % 1]
        may_be_lists = len(fractions) < len(numbers) / 3 and any("," in value for value in filled)  # as 8,20
        return not may_be_lists and (are_amounts or len(set(fractions)) > (1 if by_name else 3))

    @classmethod
    def could_be(cls, values: list[str]) -> bool:
        numbers = [number for number in map(_number, values) if number is not None]
        return len(numbers) > len(values) / 2 and len(set(numbers)) > 2

    @classmethod
    def likeness(cls, values: list[str]) -> tuple[float, ...]:
        return (
            cls.recognize(values, False),
            sum(_number(value) is not None for value in values),
            -len(set(values)),
        )

    def parse(self, cell: Any, split: str, origin: str) -> str:
        if (number := _number(cell)) is None:
            remedy = "Write it as 1234.5, with no unit and nothing between the thousands."
            raise bad_data(origin, f"the {self.name} {cell!r:.40} is not a plain number. {remedy}")
        if abs(number) > LARGEST:
            raise bad_data(
                origin, f"the {self.name} {cell:.40} is beyond {LARGEST}, the limit. Scale it down."
            )
        self._has_commas |= "," in cell
        if not self._doubtful and _DOT_FOR_THOUSANDS.fullmatch(cell.strip()):
            self._doubtful = [(cell, origin)]
        if split == "train":  # Welford's sums, which large numbers do not spoil
            self._count += 1
            deviation = number - self._mean
            self._mean += deviation / self._count
            self._squares += deviation * (number - self._mean)
        return repr(number)

    def fit(self, source: str) -> None:
        for cell, origin in self._doubtful if self._has_commas else ():
            problem = f"other rows have a decimal comma, so the dot in {cell!r} may stand between thousands."
            raise bad_data(
                origin, f"{problem} Write all numbers in one way, with nothing between the thousands."
            )
        if not self._squares:
            remedy = f"Check spec.data.columns.{self.name}."
            raise bad_data(
                source,
                f"every row has the {self.name} {self._mean:g}, so there is nothing to learn. {remedy}",
            )
        self.statistics = {"mean": self._mean, "deviation": math.sqrt(self._squares / self._count)}

    def encode(self, cells: list[str]) -> Any:
        return list(map(float, cells))


def _number(cell: str) -> float | None:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) else None
