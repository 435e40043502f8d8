"""Cells that break a codebook, gathered so that one message lists them by line and column."""

import numpy as np
import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.data.formats import ColumnFormat, Content
from collab_core.data.layout import FEWEST_ROWS
from collab_core.data.rows import Coded
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.cells.parsing import Parsed

_RARE_SHARE = 0.02
_SHOWN_A_COLUMN, _SHOWN = 3, 30


def value_text(value: float, content: Content | None) -> str:
    """As a user would write it."""
    if content is Content.DATE:
        return str(np.datetime64(int(value // 1), "D"))
    if content is Content.TIME:
        hours, minutes = divmod(round(abs(value) * 60), 60)
        return f"{'-' if value < 0 else ''}{hours:02}:{minutes:02}"
    return f"{value:.10g}"


def outside_range(values: pl.Series, stated: ColumnFormat) -> tuple[pl.Series, str]:
    """Those cells, and the range in words."""
    assert stated.range is not None
    whole = values.floor() if stated.content is Content.DATE else values
    ends = " to ".join(value_text(end, stated.content) for end in stated.range)
    return ~whole.is_between(*stated.range).fill_null(True), f"{ends} {stated.unit}".strip()


def announce(cells: Cells, name: str, marked: pl.Series, problem: str) -> None:
    if count := int(marked.sum()):
        more = f" The column has {count:,} such cells." if count > 1 else ""
        cells.warn(f"{cells.first(name, marked)}, which is {problem}.{more}")


def rare_in(rows: int) -> float:
    """The cells of a column that a draft tolerates. Few people may each have several rows."""
    return max(FEWEST_ROWS - 1, _RARE_SHARE * rows)


class Breaches:
    """The cells of one table that are not what its codebook says.

    A value that at most so many cells hold is `tolerated`, with a warning, as a draft omits it.
    """

    def __init__(self, tolerated: float = 0) -> None:
        self._tolerated = tolerated
        self._lines: list[str] = []
        self._count = 0

    def categories(
        self, cells: Cells, name: str, stated: ColumnFormat, *, keeps_others: bool = False
    ) -> Coded:
        """A tolerated value is a gap or, if it `keeps_others`, stays as it is written."""
        column, unlisted = cells.listed(name, stated.categories)
        problem = f"none of {listing(map(repr, stated.categories), 5)}"
        if self._tolerated and unlisted.any():
            text = cells.words(cells.raw_text(name))
            cells_alike = text.to_frame().select(pl.len().over(pl.first())).to_series()
            rare = unlisted & (cells_alike <= self._tolerated)
            announce(cells, name, rare, f"{problem}, and {'stays' if keeps_others else 'is a gap'}")
            unlisted &= ~rare
            if keeps_others:
                column = coded(text.zip_with(rare, pl.Series(column.texts(), dtype=pl.String)))
        self._add(cells, name, unlisted, problem)
        return column

    def check_values(self, cells: Cells, name: str, stated: ColumnFormat, parsed: Parsed) -> None:
        style = stated.dates if stated.content is Content.DATE else stated.decimal
        written = f" ({style})" if style and stated.content is not Content.TIME else ""
        self._add(cells, name, parsed.strays, f"not a {stated.content}{written}")
        if stated.range:
            outside, ends = outside_range(parsed.values, stated)
            if outside.sum() <= 2 * self._tolerated:
                announce(cells, name, outside, f"outside the codebook's {ends}. Check its unit")
            else:
                self._add(cells, name, outside, f"outside {ends}")

    def require_none(self, source: str) -> None:
        if self._count:
            lines = "".join(f"  - {line}\n" for line in self._lines[:_SHOWN])
            raise InputError(
                f"{source}: {self._count:,} cell(s) break the codebook:\n{lines}Correct them, mark "
                "gaps with --missing COL=TEXT, or agree on a change to the codebook."
            )

    def _add(self, cells: Cells, name: str, marked: pl.Series, problem: str) -> None:
        rows = marked.arg_true()
        self._count += len(rows)
        self._lines += [
            f"{cells.at(name, row)}, which is {problem}" for row in rows[:_SHOWN_A_COLUMN]
        ]
        if len(rows) > _SHOWN_A_COLUMN:
            self._lines[-1] += f"; and {len(rows) - _SHOWN_A_COLUMN:,} more there"
