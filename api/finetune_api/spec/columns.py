"""spec.data.columns, which has a field for each column that any task reads."""

from itertools import combinations
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, create_model
from pydantic.alias_generators import to_snake

from finetune_api.base import Rule, Section
from finetune_api.spec.fields import NameOrNumber
from finetune_api.tasks import TASKS, Column

MAX_LISTED = 1000

COLUMNS = {name: column for task in TASKS.values() for name, column in task.columns.items()}


def has(column: Column, parent: str = "self") -> str:
    """In CEL, which cannot see a field that has several types. The operator checks those."""
    return "false" if column.takes_list else f"has({parent}.{column.name})"


def _field(column: Column) -> Any:
    tasks_by_meaning: dict[str, list[str]] = {}
    for task in TASKS.values():
        if own := task.columns.get(column.name):
            tasks_by_meaning.setdefault(own.description, []).append(task.name)
    description = " ".join(f"For {', '.join(tasks)}: {text}" for text, tasks in tasks_by_meaning.items())
    listed = Annotated[list[NameOrNumber], Field(min_length=2, max_length=MAX_LISTED)]
    kind: Any = NameOrNumber | listed if column.takes_list else NameOrNumber
    return kind | None, Field(None, description=description)


def _all_of_one_kind(columns: Section) -> bool:
    lists = (given if isinstance(given, list) else [given] for given in columns.to_json().values())
    return len({type(column) for listed in lists for column in listed}) <= 1


def _one_layout_rule(one: tuple[Column, ...], other: tuple[Column, ...]) -> Rule:
    sides = [column for column in one if column not in other], [c for c in other if c not in one]
    names = [[column.name for column in side] for side in sides]
    required = (" and ".join(c.name for c in side if c.presence == "required") for side in sides)
    return Rule(
        "set {}, or {}, not both kinds".format(*required),
        "!(({}) && ({}))".format(*(" || ".join(map(has, side)) for side in sides)),
        lambda self: not all(self.to_json().keys() & side for side in names),
    )


if TYPE_CHECKING:
    Columns = Section
else:
    Columns = create_model(
        "Columns", __base__=Section, **{to_snake(name): _field(column) for name, column in COLUMNS.items()}
    )

Columns.rules = (
    Rule(
        "give every column by name, or every column by number for a file without a header",
        # Comparing two types directly is over the API server's cost limit.
        " || ".join(
            " && ".join(
                f"(!{has(column)} || type(self.{name}) == {kind})"
                for name, column in COLUMNS.items()
                if not column.takes_list
            )
            for kind in ("int", "string")
        ),
        _all_of_one_kind,
    ),
    *(_one_layout_rule(*pair) for task in TASKS.values() for pair in combinations(task.layouts, 2)),
)
