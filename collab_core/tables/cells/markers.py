"""What marks a gap: the usual texts, and the owner's own, for all columns or for one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from collab_core.data.formats import DecimalMark
from collab_core.tables.cells.numbers import parse_numbers

_USUAL = ("", "N/A", "#N/A", "?", "NULL", "NAN")
_DOT = "."  # as SAS, Stata and SPSS write a gap
USUAL_GAPS = (*_USUAL, _DOT)


@dataclass(frozen=True)
class Marker:
    """One of the owner's. Without a column, it is for all of them."""

    text: str
    column: str | None = None

    def __str__(self) -> str:
        return self.text if self.column is None else f"{self.column}={self.text}"


class Markers:
    """A table's markers. `find` gives the column of a name, if the table has it."""

    def __init__(self, given: Iterable[str], find: Callable[[str], str | None]) -> None:
        self.own = list(dict.fromkeys(_marker(text, find) for text in given))
        self._by_column: defaultdict[str | None, list[Marker]] = defaultdict(list)
        for marker in self.own:
            self._by_column[marker.column].append(marker)

    def own_in(self, column: str) -> list[Marker]:
        return self._by_column.get(None, []) + self._by_column.get(column, [])

    def texts(self, column: str, *, classic: bool) -> list[str]:
        """In upper case."""
        own = [marker.text.strip().upper() for marker in self.own_in(column)]
        return [*_USUAL, *own] if classic else [*USUAL_GAPS, *own]

    def numbers(self, column: str) -> list[float]:
        """-999 marks a gap also where it is written -999.0."""
        if not (own := [marker.text.strip() for marker in self.own_in(column)]):
            return []
        return parse_numbers(pl.Series(own), DecimalMark.POINT).drop_nulls().to_list()

    def mistyped(self) -> Iterator[str]:
        """Those that look as if they were meant for a column that the table lacks."""
        for marker in self._by_column.get(None, []):
            name, equals, text = marker.text.partition("=")
            if equals and text and any(letter.isalpha() for letter in name):
                yield marker.text


def marked_by(marker: Marker, text: pl.Series) -> pl.Series:
    """The cells that it blanks."""
    levels = text.drop_nulls().unique()
    same = levels.str.to_uppercase() == marker.text.strip().upper()
    if (
        number := parse_numbers(pl.Series([marker.text.strip()]), DecimalMark.POINT)[0]
    ) is not None:
        for mark in DecimalMark:
            same |= (parse_numbers(levels, mark) == number).fill_null(False)
    return text.is_in(levels.filter(same).implode()).fill_null(False)


def _marker(given: str, find: Callable[[str], str | None]) -> Marker:
    # A name may hold an equals sign itself.
    for at in (i for i, character in enumerate(given) if character == "="):
        if column := find(given[:at]):
            return Marker(given[at + 1 :].strip(), column)
    return Marker(given)
