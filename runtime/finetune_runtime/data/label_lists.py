"""The ways in which one cell may list several labels."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping

from finetune_runtime.data.file import bad_data
from finetune_runtime.data.labels import cleaned

_SEPARATORS = "|;,"  # the first that is in any cell, so that labels may hold the later ones
_STRAY = 0.05
_WORDS = {"true": 1.0, "yes": 1.0, "x": 1.0, "false": 0.0, "no": 0.0, "": 0.0}
_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_LIST = re.compile(r"""\[.*\]|\((['"\d].*)?\)""", re.DOTALL)
_ITEM = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^\s,'"]+)""")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")


def mark_of(text: str) -> float | None:
    """1 for a yes and 0 for a no, however it is written. None if it is not even a number."""
    text = text.strip().casefold()
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text)


def is_list(cell: str) -> bool:
    return bool(_LIST.fullmatch(cell))


def mixed_cell(cells: Collection[str]) -> str | None:
    """One of several different cells whose labels all occur in other company too, if there are any."""
    separator = separator_of(dict.fromkeys(cells, 1))
    sets = {frozenset(items_of(cell, separator)): cell for cell in cells}
    counts = Counter(label for labels in sets for label in labels)
    mixed = [
        cell for labels, cell in sets.items() if len(labels) > 1 and all(counts[each] > 1 for each in labels)
    ]
    return mixed[0] if len(mixed) > max(1, len(sets) / 10) else None


def separator_of(cells: Mapping[str, int], origins: Mapping[str, str] | None = None) -> str:
    """`cells` has the rows of each. With `origins`, a separator that may be a stray character is refused."""
    plain = {cell: rows for cell, rows in cells.items() if not _LIST.fullmatch(cell)}
    counts = {each: sum(rows for cell, rows in plain.items() if each in cell) for each in _SEPARATORS}
    chosen, commonest = (
        next((each for each in counts if counts[each]), ","),
        max(counts, key=counts.__getitem__),
    )
    if origins and counts[chosen] < _STRAY * counts[commonest]:
        cell = next(cell for cell in plain if chosen in cell)
        problem = f"{cell!r:.60} has {chosen!r}, but far more cells have {commonest!r}."
        raise bad_data(
            origins[cell], f'{problem} Correct it, or write the labels as lists, such as ["a", "b"].'
        )
    return chosen


def items_of(cell: str, separator: str) -> list[str]:
    return list(
        filter(None, map(cleaned, _list_items(cell) if _LIST.fullmatch(cell) else cell.split(separator)))
    )


def vector_width(items: dict[str, list[str]], origins: Mapping[str, str]) -> int | None:
    """Of cells such as [0, 1, 0], which mark classes by their positions. None if the cells name classes."""
    marks = {cell: list(map(mark_of, found)) for cell, found in items.items() if found}
    widths = Counter(map(len, marks.values()))
    width = max(widths, key=widths.__getitem__, default=0)
    odd = [cell for cell, found in marks.items() if len(found) != width or not set(found) <= {0, 1}]
    if not odd:
        return width if width > 1 else None
    if any(map(_names_no_classes, marks.values())):
        problem = f"the labels should be {width} marks that are each 0 or 1, not {odd[0]:.60}."
        raise bad_data(origins[odd[0]], problem)
    return None


def _names_no_classes(marks: list[float | None]) -> bool:
    """Class numbers would not be repeated, nor lie between 0 and 1."""
    numbers = [mark for mark in marks if mark is not None and 0 <= mark <= 1]
    return len(numbers) == len(marks) and (len(set(numbers)) < len(numbers) or bool(set(numbers) - {0, 1}))


def _list_items(cell: str) -> list[str]:
    try:
        return [
            each if isinstance(each, str) else json.dumps(each)
            for each in json.loads(cell)
            if each is not None
        ]
    except ValueError:  # as pandas writes a list, a tuple or an array, or as people type one
        inner = _NUMPY_SCALAR.sub(r"\1", cell[1:-1])
    if re.search("""['"]""", inner):
        return list(map("".join, _ITEM.findall(inner)))
    return inner.split() if None not in map(mark_of, inner.split()) else inner.split(",")
