"""Turns labels as people write them into class numbers."""

import re
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from finetune_workloads.data.columns import ROW, bad_data

MAX_CLASSES = 10_000


def class_names(path: Path, rows: pa.Table, column: str | int) -> list[str]:
    """The training file's labels: whole numbers by value, then names by alphabet."""
    labels = _labels(rows)
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(labels).to_pylist()}

    def row_of(name: str) -> int:
        return int(rows[ROW][pc.index(labels, name).as_py()].as_py())

    remedy = "Check that spec.data.columns.label names the column of classes."
    if len(counts) < 2:
        raise bad_data(
            path, f"every row has the label {labels[0].as_py()!r}, so there is nothing to learn. {remedy}"
        )
    if len(counts) > MAX_CLASSES:
        raise bad_data(
            path, f"there are {len(counts):,} different labels, over the limit of {MAX_CLASSES:,}. {remedy}"
        )
    if len(counts) == rows.num_rows:
        raise bad_data(path, f"no two rows have the same label. {remedy}")
    first = labels[0].as_py()
    if isinstance(column, int) and counts[first] == 1 and sum(count == 1 for count in counts.values()) == 1:
        problem = (
            f"only this row has the label {first!r}, so it looks like a header. Give the columns by name."
        )
        raise bad_data(path, problem, row_of(first))

    spellings: dict[str, str] = {}
    for name in counts:
        other = spellings.setdefault(_plainly(name), name)
        if other != name:
            problem = f"the label {name!r} is spelt {other!r} in row {row_of(other)}. Use one spelling."
            raise bad_data(path, problem, row_of(name))
    return sorted(counts, key=_sort_key)


def numbered(path: Path, rows: pa.Table, names: list[str]) -> pa.Table:
    """The rows with each label replaced by its place among `names`."""
    labels = _labels(rows)
    numbers = pc.index_in(labels, pa.array(names, labels.type))
    if numbers.null_count:
        at = pc.index(pc.is_null(numbers), True).as_py()
        problem = f"the label {labels[at].as_py()!r} is in no training row. Add rows for it, or correct it."
        raise bad_data(path, problem, rows[ROW][at].as_py())
    return rows.set_column(rows.schema.get_field_index("label"), "label", numbers.cast(pa.int64()))


def _labels(rows: pa.Table) -> pa.ChunkedArray:
    """Without the differences that nobody can see."""
    return pc.utf8_normalize(pc.utf8_trim_whitespace(rows["label"]), "NFC")


def _plainly(name: str) -> str:
    """The same for labels that are most likely one class, typed in two ways."""
    name = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", name)


def _sort_key(name: str) -> tuple[bool, float, str]:
    is_number = re.fullmatch(r"-?[0-9]+(\.0+)?", name) is not None
    return not is_number, float(name) if is_number else 0, name
