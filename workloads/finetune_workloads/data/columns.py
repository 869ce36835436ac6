"""What the readers of all formats share: finding the wanted columns, and saying what is wrong."""

from collections.abc import Sequence
from pathlib import Path

from finetune_api.reasons import JobError, Reason

ROW = "row"
"""The column that holds each row's number in its file."""

Wanted = dict[str, str | int]
"""A field of spec.data.columns, and the name or number of its column."""

NOT_UTF8 = "the text is not UTF-8. Save the file as UTF-8."


def bad_data(path: Path, problem: str, row: int | None = None) -> JobError:
    return JobError(Reason.BAD_DATA, f"{path}{f', row {row}' if row else ''}: {problem}")


def find_columns(path: Path, names: Sequence[str], wanted: Wanted, row: int | None = None) -> dict[str, int]:
    positions: dict[str, int] = {}
    for field, column in wanted.items():
        setting = f"spec.data.columns.{field}"
        if isinstance(column, int):
            if column > len(names):
                raise bad_data(path, f"there are {len(names)} columns, but {setting} is {column}.", row)
            matches = [column - 1]
        else:
            matches = [at for at, name in enumerate(names) if name == column]
            matches = matches or [at for at, name in enumerate(names) if folded(name) == folded(column)]
        if not matches:
            found = ", ".join(f"{name:.40}" for name in names[:20])
            remedy = f"Set {setting} to one of these, or to a number if the file has no header."
            raise bad_data(path, f"there is no column {column!r} among: {found}. {remedy}", row)
        if len(matches) > 1:
            raise bad_data(path, f"{len(matches)} columns are named {column!r}. Rename all but one.", row)
        if matches[0] in positions.values():
            raise bad_data(path, f"{setting} names a column that another field has. Give each its own.")
        positions[field] = matches[0]
    return positions


def folded(name: str) -> str:
    return name.strip().casefold()
