"""What the readers of all formats share: finding the wanted columns, and saying what is wrong."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, TextIO

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import Data

MAX_ROW_LENGTH = 10_000_000
"""In characters."""

ORIGIN = "where"
"""The field that holds a row's file and number, for messages."""
NESTED_FIELDS = ("messages", "tools")
"""They are passed on as JSON."""
OPTIONAL_FIELDS = ("tools",)

Row = dict[str, Any]
ColumnMapping = dict[str, str | int]
"""Fields of spec.data.columns, and the name or number of the column of each."""


@dataclass(frozen=True)
class TableFile:
    name: str
    open: Callable[[], BinaryIO]
    """From its start, and decompressed."""
    data: Data
    mappings: Sequence[ColumnMapping]
    """Any one of them will do."""

    def where(self, row: int | None) -> str:
        return f"{self.name}, row {row}" if row else self.name

    def error(self, problem: str, row: int | None = None) -> JobError:
        return bad_data(self.where(row), problem)

    @contextmanager
    def text(self, newline: str | None = None) -> Iterator[TextIO]:
        encoding = self.data.encoding
        is_utf8 = folded(encoding).replace("-", "") == "utf8"
        with self.open() as stream:
            try:
                text = io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else encoding, newline=newline)
            except LookupError:
                problem = f"{encoding!r} is not known. Try windows-1252 or utf-16."
                raise JobError(Reason.INVALID_SPEC, f"spec.data.encoding: {problem}") from None
            try:
                yield text
            except UnicodeError as error:
                near = (
                    f" near {error.object[max(0, error.start - 20) : error.end + 20]!r}"
                    if isinstance(error, UnicodeDecodeError)
                    else ""
                )
                raise self.error(
                    f"the text is not {encoding}{near}. Set spec.data.encoding: Windows programs save"
                    " windows-1252 for Western languages, and utf-16 as Unicode text."
                ) from None

    def count_matches(self, names: Sequence[str]) -> int:
        """How much a row looks like the header."""
        return max(_count_matches(mapping, names) for mapping in self.mappings)

    def find_columns(self, names: Sequence[str], row: int | None = None) -> dict[str, int]:
        """Each field's position. Where no layout fits, the closest one explains why."""
        errors = []
        for mapping in self.mappings:
            try:
                return self._positions(mapping, names, row)
            except JobError as error:
                errors.append((_count_matches(mapping, names), error))
        raise max(reversed(errors), key=lambda error: error[0])[1]

    def _positions(self, mapping: ColumnMapping, names: Sequence[str], row: int | None) -> dict[str, int]:
        positions: dict[str, int] = {}
        for field, column in mapping.items():
            setting = f"spec.data.columns.{field}"
            if isinstance(column, int):
                if column > len(names):
                    raise self.error(f"there are {len(names)} columns, but {setting} is {column}.", row)
                matches = [column - 1]
            else:
                matches = [at for at, name in enumerate(names) if name == column]
                matches = matches or [at for at, name in enumerate(names) if folded(name) == folded(column)]
            if not matches and field in OPTIONAL_FIELDS:
                continue
            if not matches:
                found = ", ".join(f"{name:.40}" for name in names[:20])
                remedy = f"Set {setting} to one of these, or to a number if the file has no header."
                if len(self.mappings) > 1:
                    remedy += " For conversations, set spec.data.columns.messages."
                raise self.error(f"there is no column {column!r} among: {found}. {remedy}", row)
            if len(matches) > 1:
                raise self.error(f"{len(matches)} columns are named {column!r}. Rename all but one.", row)
            if matches[0] in positions.values():
                raise self.error(f"{setting} names a column that another field has. Give each its own.")
            positions[field] = matches[0]
        return positions


def mapping_of(data: Data, *fields: str) -> ColumnMapping:
    """The columns that the spec sets, and for the other fields those of their own names."""
    given: ColumnMapping = data.columns.to_json()
    if not any(isinstance(column, int) for column in given.values()):
        return {field: field for field in fields} | given
    if missing := [field for field in fields if field not in given and field not in OPTIONAL_FIELDS]:
        problem = "is required when columns are given by number"
        raise JobError(Reason.INVALID_SPEC, f"spec.data.columns.{missing[0]}: {problem}")
    return given


def bad_data(where: str, problem: str) -> JobError:
    return JobError(Reason.BAD_DATA, f"{where}: {problem}")


def folded(name: str) -> str:
    return name.strip().casefold()


def _count_matches(mapping: ColumnMapping, names: Sequence[str]) -> int:
    wanted = {folded(column) for column in mapping.values() if isinstance(column, str)}
    return len(wanted.intersection(map(folded, names)))
