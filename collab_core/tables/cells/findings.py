"""Which text columns need no tidying, found for many at once.

Each call to polars has a fixed cost, which in a wide table is far more than that of its cells.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

_CELLS_AT_ONCE = 100_000
_BARE_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"


class Findings(NamedTuple):
    is_trimmed: bool  # `trimmed` would change nothing
    has_gap_text: bool
    is_bare_numbers: bool  # apart from gaps, only such as -12.5, with no leading zero


def trimmed(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    is_ascii = text.str.len_bytes().sum() == text.str.len_chars().sum()
    return text if is_ascii else text.str.normalize("NFC")  # which is slow


class ColumnFindings:
    """Looks at a column, with its neighbours, when first asked. `gaps` are in upper case."""

    def __init__(self, columns: Mapping[str, pl.Series], gaps: Sequence[str]) -> None:
        self._columns, self._gaps = columns, gaps
        self._names = [name for name, column in columns.items() if column.dtype == pl.String]
        self._places = {name: place for place, name in enumerate(self._names)}
        self._found: dict[str, Findings] = {}

    def of(self, name: str) -> Findings:
        if name not in self._places:
            return Findings(is_trimmed=False, has_gap_text=True, is_bare_numbers=False)
        if name not in self._found:
            at_once = 1 + _CELLS_AT_ONCE // (len(self._columns[name]) + 1)
            first = self._places[name] // at_once * at_once
            self._look_at(self._names[first : first + at_once])
        return self._found[name]

    def _look_at(self, names: list[str]) -> None:
        stacked = pl.concat([self._columns[name] for name in names], rechunk=True)
        levels = stacked.unique().drop_nulls()
        tidy = trimmed(levels)

        def columns_with(marked: pl.Series) -> list[bool]:
            if not marked.any():
                return [False] * len(names)
            if len(names) == 1:
                return [True]
            cells = stacked.is_in(levels.filter(marked).implode()).fill_null(False)
            return [*map(bool, cells.to_numpy().reshape(len(names), -1).sum(axis=1))]

        is_gap = tidy.str.to_uppercase().is_in(self._gaps)
        is_other = ~(is_gap | tidy.str.contains(_BARE_NUMBER))
        found = map(columns_with, (tidy != levels, is_gap, is_other))
        for name, untrimmed, gaps, others in zip(names, *found, strict=True):
            self._found[name] = Findings(not untrimmed, gaps, not others)
