"""Which columns a job reads, and where they stand in a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import Data
from finetune_api.tasks import Column, TaskInfo
from finetune_runtime.data.features import feature_of
from finetune_runtime.data.features.base import Feature, Target

ColumnMapping = dict[str, str | int]
"""The name or number of the file's column for each key.

A key is a field of spec.data.columns or, where that lists several columns, `field.column`.
"""


class ColumnsNotFound(Exception):
    pass


@dataclass(frozen=True)
class Schema:
    task: TaskInfo
    data: Data

    @cached_property
    def mappings(self) -> list[ColumnMapping]:
        """Any one of them will do."""
        given = self._given.keys()
        layouts = (layout for layout in self.task.layouts if given <= {column.name for column in layout})
        return [self._mapping(layout) for layout in layouts]

    @cached_property
    def columns(self) -> dict[str, Column]:
        """By the keys of all mappings."""
        known = self.task.columns
        return {key: known[key.partition(".")[0]] for mapping in self.mappings for key in mapping}

    @cached_property
    def features(self) -> dict[str, type[Feature]]:
        """By those keys, and by the columns' names."""
        named = self.columns | {column.name: column for column in self.columns.values()}
        return {key: feature_of(column) for key, column in named.items()}

    @cached_property
    def media_column(self) -> str | None:
        return next((name for name, feature in self.features.items() if feature.media_suffixes), None)

    def new_target(self) -> Target | None:
        for column in self.columns.values():
            if issubclass(feature := self.features[column.name], Target):
                return feature(column.name, self.data)
        return None

    def count_matches(self, names: Sequence[str]) -> int:
        """How much a row looks like the header."""
        return max(self._count_matches(mapping, names) for mapping in self.mappings)

    def positions_in(self, names: Sequence[str]) -> dict[str, int]:
        """Where no mapping fits, the closest one explains why."""
        errors = []
        for mapping in self.mappings:
            try:
                return self._positions(mapping, names)
            except ColumnsNotFound as error:
                errors.append((self._count_matches(mapping, names), error))
        raise max(reversed(errors), key=lambda error: error[0])[1]

    @cached_property
    def _given(self) -> Json:
        return self.data.columns.to_json()

    def _mapping(self, layout: tuple[Column, ...]) -> ColumnMapping:
        """The columns that the spec sets, and for the other fields those of their own names."""
        mapping: ColumnMapping = {}
        for field, given in self._given.items():
            if not isinstance(given, list):
                mapping[field] = given
            elif len(set(given)) == len(given):
                mapping |= {f"{field}.{column}": column for column in given}
            else:
                raise JobError(Reason.INVALID_SPEC, f"spec.data.columns.{field}: lists a column twice")
        by_number = any(isinstance(column, int) for column in mapping.values())
        for column in (column for column in layout if column.name not in self._given):
            if by_number and column.presence == "required":
                problem = "is required when columns are given by number"
                raise JobError(Reason.INVALID_SPEC, f"spec.data.columns.{column.name}: {problem}")
            if not by_number and column.presence != "if set":
                mapping[column.name] = column.name
        return mapping

    def _positions(self, mapping: ColumnMapping, names: Sequence[str]) -> dict[str, int]:
        positions: dict[str, int] = {}
        for key, wanted in mapping.items():
            setting = f"spec.data.columns.{self.columns[key].name}"
            if isinstance(wanted, int):
                if wanted > len(names):
                    raise ColumnsNotFound(f"there are {len(names)} columns, but {setting} is {wanted}.")
                matches = [wanted - 1]
            else:
                matches = [at for at, name in enumerate(names) if name == wanted]
                for other in self._names_of(key, wanted):
                    matches = matches or [at for at, name in enumerate(names) if folded(name) == other]
            is_taken = key not in self._given and set(matches) & set(positions.values())
            if self.columns[key].presence == "if present" and (is_taken or not matches):
                continue
            if not matches:
                found = ", ".join(f"{name:.40}" for name in names[:20])
                remedy = self._remedy(setting, self.columns[key], mapping)
                raise ColumnsNotFound(f"there is no column {wanted!r} among: {found}. {remedy}")
            if len(matches) > 1:
                raise ColumnsNotFound(f"{len(matches)} columns are named {wanted!r}. Rename all but one.")
            if matches[0] in positions.values():
                raise ColumnsNotFound(f"{setting} names a column that another field has. Give each its own.")
            positions[key] = matches[0]
        return positions

    def _names_of(self, key: str, wanted: str) -> tuple[str, ...]:
        return folded(wanted), *(() if key in self._given else self.columns[key].other_names)

    def _count_matches(self, mapping: ColumnMapping, names: Sequence[str]) -> int:
        present = set(map(folded, names))
        return sum(
            isinstance(wanted, str) and not present.isdisjoint(self._names_of(key, wanted))
            for key, wanted in mapping.items()
        )

    def _remedy(self, setting: str, column: Column, mapping: ColumnMapping) -> str:
        choice = "one of these, or to a list of them" if column.takes_list else "one of these"
        others = (f" Or set spec.data.columns.{next(iter(o))}." for o in self.mappings if o != mapping)
        return f"Set {setting} to {choice}, or to a number if the file has no header.{''.join(others)}"


def folded(name: str) -> str:
    return name.strip().casefold()
