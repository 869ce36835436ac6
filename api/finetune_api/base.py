"""What all of the API's models share."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class ApiModel(BaseModel):
    """Immutable, and camelCase outside Python. Unknown fields are ignored: the writer may be newer."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        frozen=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Rule:
    """A constraint across fields, in CEL for the API server and in Python for everyone else."""

    message: str
    cel: str
    check: Callable[[Any], bool]


class Section(ApiModel):
    """A part of a manifest. As strict as the API server: no unknown field, no text for a number."""

    model_config = ConfigDict(extra="forbid", strict=True)
    rules: ClassVar[tuple[Rule, ...]] = ()

    @model_validator(mode="after")
    def _follow_rules(self) -> Self:
        for rule in self.rules:
            if not rule.check(self):
                raise ValueError(rule.message)
        return self


def now() -> datetime:
    """The time in whole seconds, as Kubernetes keeps it."""
    return datetime.now(UTC).replace(microsecond=0)
