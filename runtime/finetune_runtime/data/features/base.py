"""What reading, preparation and `finetune init` need from a type of column."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

from finetune_api.spec import Data

EMBEDDED_FILE = "\N{OBJECT REPLACEMENT CHARACTER}"
"""Stands for a cell's bytes among a column's first values."""
UNLABELLED = object()
"""Stands for a label that the file itself marks as absent."""


class Feature:
    """By default, a text that every row must have."""

    when_empty: ClassVar[Literal["refuse", "skip the row", "keep"]] = "refuse"
    has_class_names: ClassVar[bool] = False
    """Whether numbers stand for the names that a Hugging Face data set keeps in its Parquet files."""
    reads_text_files: ClassVar[bool] = False
    media_suffixes: ClassVar[tuple[str, ...]] = ()
    """If it has any, a cell is such a file: its path, or its bytes."""

    @classmethod
    def takes_nested(cls, cell: Any) -> bool:
        """Whether a cell may be this list or object. Readers pass it on as JSON."""
        return False

    @classmethod
    def recognize(cls, values: list[str], by_name: bool) -> bool:
        """Whether a column with these first values is surely of this type."""
        return by_name

    @classmethod
    def could_be(cls, values: list[str]) -> bool:
        """Whether `finetune init` may take a column with these first values for one, without asking."""
        return not any(value.startswith(("[{", '["', '{"')) for value in values[:1])

    @classmethod
    def likeness(cls, values: list[str]) -> tuple[float, ...]:
        """Where no name tells, `finetune init` takes the column that has the most."""
        return (sum(map(len, values)),)

    @classmethod
    def are_alike(cls, one: list[str], other: list[str]) -> bool:
        """Whether two columns look like the two sides of a pair."""
        return False

    @classmethod
    def recognize_list(cls, columns: dict[Any, list[str]]) -> list[Any]:
        """Those of the columns that together make one of this type."""
        return []


class Target(Feature, ABC):
    """What the model learns to predict. It sees every row before it encodes any."""

    def __init__(self, name: str, data: Data) -> None:
        self.name, self.data = name, data
        self.class_names: list[str] = []
        self.statistics: dict[str, float] = {}
        self.cautions: list[str] = []

    @abstractmethod
    def parse(self, cell: Any, split: str, origin: str) -> str:
        """Takes note of a cell, and returns it as `encode` will get it."""

    @abstractmethod
    def fit(self, source: str) -> None:
        """Judges all cells together, and sets `class_names` and `statistics`."""

    @abstractmethod
    def encode(self, cells: list[str]) -> Any:
        """A list or an Arrow array."""

    def strata(self, encoded: Any) -> Any:
        """A number for each row of an Arrow array, if as many of each number are to be held out."""
        return None

    def classes_in(self, encoded: Any) -> Any:
        """The numbers of all classes in an Arrow array, for counting."""
        return None
