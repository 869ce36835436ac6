"""Rows that show as a table: in a notebook as HTML, and elsewhere as text."""

import html
from collections.abc import Sequence
from typing import Protocol

Row = dict[str, str]


class HasRow(Protocol):
    def row(self) -> Row: ...


class Table[T: HasRow](list[T]):
    def __repr__(self) -> str:
        return as_text([item.row() for item in self])

    def _repr_html_(self) -> str:
        return as_html([item.row() for item in self])


def as_text(rows: Sequence[Row]) -> str:
    lines = [[name.upper() for name in rows[0]], *(list(row.values()) for row in rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_html(rows: Sequence[Row]) -> str:
    header = [_cells("th", list(rows[0]))] if rows else []
    return _table([*header, *(_cells("td", list(row.values())) for row in rows)])


def facts_as_html(facts: Row) -> str:
    return _table([_cells("th", [name]) + _cells("td", [value]) for name, value in facts.items()])


def _cells(tag: str, texts: list[str]) -> str:
    return "".join(f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>' for text in texts)


def _table(rows: list[str]) -> str:
    # Without the classes, a notebook takes text between dollar signs for mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'
    )
