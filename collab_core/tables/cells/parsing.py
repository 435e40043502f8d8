"""Reading a column as numbers, dates or times. All its cells decide, and then the others."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.data.formats import ColumnFormat, Content, DateOrder, DecimalMark
from collab_core.data.rows import Bools
from collab_core.tables.cells.cells import Cells
from collab_core.tables.cells.dates import (
    LAST_SHORT_YEAR,
    OF_BIRTH,
    has_short_years,
    last_short_year,
    parse_dates,
)
from collab_core.tables.cells.notation import Bare, parse_times, plain_timestamps, undecorated
from collab_core.tables.cells.numbers import finite, parse_numbers

_GLANCE = 200
ERROR_CELLS = [
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#WERT!"),
    *(sign + word for sign in ("", "-", "+") for word in ("INF", "INFINITY", "\u221e")),
]
_ONLY_WITH_POINT = re.compile(r"-?\d+\.(\d\d?|\d{4,})")
_POINT, _COMMA = DecimalMark.POINT, DecimalMark.COMMA


@dataclass(frozen=True)
class Parsed:
    """A column's values, the cells that are neither a value nor a gap, and how it was read."""

    values: pl.Series
    strays: pl.Series
    format: ColumnFormat
    bare: Bare | None = None

    @classmethod
    def of(cls, cells: pl.Series, values: pl.Series, found: ColumnFormat) -> "Parsed":
        return cls(values, pl.Series(_is_null(values) & ~_is_null(cells)), found)

    def with_errors_as_gaps(self, cells: Cells, name: str) -> "Parsed":
        """A failed formula or an infinity among numbers is a gap, which the user hears of."""
        if cells.classic or not self.strays.any():
            return self
        errors = self.strays & cells.raw_text(name).str.to_uppercase().is_in(ERROR_CELLS)
        if errors.any():
            cells.warn(f"{cells.first(name, errors)}. Its {errors.sum():,} such cell(s) are gaps.")
        return replace(self, strays=self.strays & ~errors.fill_null(False))

    def without(self, markers: list[float]) -> "Parsed":
        if not markers:
            return self
        marked = self.values.is_in(markers).fill_null(False)
        return replace(self, values=self.values.set(marked, None))


def typed_numbers(cells: Cells, name: str) -> Parsed:
    """A column that its file or frame already holds as numbers."""
    numbers = cells.columns[name].cast(pl.Float64).fill_nan(None)
    # Among whole numbers, a later 3.850 may well be thousands.
    found = ColumnFormat(Content.NUMBER, decimal=_POINT if (numbers % 1 != 0).any() else None)
    return Parsed.of(numbers, finite(numbers), found).without(cells.markers.numbers(name))


class Parser:
    """Reads columns in the way that leaves the fewest strays, within what is `stated` of each."""

    def __init__(self, cells: Cells, stated: Callable[[str], ColumnFormat]) -> None:
        self._cells, self.stated = cells, stated

    def parse(self, name: str) -> Parsed:
        parsed = self._parse(name)
        is_mostly_values = (
            self.stated(name).content or 2 * parsed.values.count() > parsed.strays.sum()
        )
        return parsed.with_errors_as_gaps(self._cells, name) if is_mostly_values else parsed

    def _parse(self, name: str) -> Parsed:
        cells, content = self._cells, self.stated(name).content
        if cells.columns[name].dtype.is_numeric() and content in (None, Content.NUMBER):
            return typed_numbers(cells, name)
        text = cells.text(name)
        readers = {Content.NUMBER: self._numbers, Content.DATE: self._dates, Content.TIME: _times}
        if content in readers:
            return readers[content](name, text)
        has_numbers = cells.is_bare_numbers(name) and text.count() and not cells.classic
        if not (has_numbers or _glance(text).str.contains(r"\d").any()):
            is_words = len(text) <= _GLANCE or not text.str.contains(r"\d").any()
            values = _no_values(text) if is_words else parse_numbers(text, _POINT)
            return Parsed.of(text, values, ColumnFormat(Content.NUMBER))
        numbers = self._numbers(name, text)
        if numbers.strays.sum() <= numbers.values.count():
            return numbers
        text = text.set(numbers.values.is_null() & ~numbers.strays, None)
        readings = [numbers, self._dates(name, text)]
        # 1:10 and 1:40, and nothing else, are titres.
        if not cells.classic and text.str.contains(r"^([^1:]|[^:][^:])[^:]*:|:.*:").any():
            readings.append(_times(name, text))
        return min(readings, key=lambda parsed: parsed.strays.sum())

    def _numbers(self, name: str, text: pl.Series) -> Parsed:
        is_bare = self._cells.classic or self._cells.is_bare_numbers(name)
        bare = None if is_bare else undecorated(text)
        values, mark = self._digits(name, bare.text if bare else text)
        unit = ""
        if bare:
            unit = min(bare.units.drop_nulls().mode(), default="")
            values = bare.nudged(values).set((bare.units != unit).fill_null(False), None)
            # With no plain number among them, <30 and >30 are the names of bands.
            if not (
                self.stated(name).content or (bare.sides.is_null() & values.is_not_null()).any()
            ):
                values = values.clear(len(values))
        parsed = Parsed.of(text, values, ColumnFormat(Content.NUMBER, unit, mark))
        return replace(parsed.without(self._cells.markers.numbers(name)), bare=bare)

    def _digits(self, name: str, text: pl.Series) -> tuple[pl.Series, DecimalMark | None]:
        """Also gives the decimal mark, if the column or the owner says which it is."""
        cells, stated = self._cells, self.stated(name).decimal
        # In a workbook or a database, 1.234 is what a number cell holds, whatever the locale.
        if stated and (cells.as_written or stated is _POINT):
            return parse_numbers(text, stated), stated
        as_point = parse_numbers(text, _POINT)
        if as_point.count() == text.count() and not (
            _could_differ(text) if cells.as_written else text.str.contains(",").any()
        ):
            return as_point, _POINT if text.str.contains("[.,]").any() else stated
        as_comma = parse_numbers(text, _COMMA)
        mark = stated or self._decimal_mark
        if as_comma.count() != as_point.count():
            # In a file of decimal points, 1,2 is more likely a list of codes.
            could_be_codes = mark is _POINT and not self.stated(name).content
            wins = as_comma.count() > as_point.count() and not could_be_codes
            said = stated or self.stated(name).content
            if wins and not said and cells.separator in (",", None):
                cells.warn(
                    f"{cells.first(name, as_point.ne_missing(as_comma))}, which is read as a "
                    f"number with a decimal comma. If it is a list of codes, add "
                    f"--categorical {name!r}."
                )
            if wins:
                self._require_no_number_cells(name, text, as_comma)
            return (as_comma, _COMMA) if wins else (as_point, _POINT)
        differs = (as_point != as_comma).fill_null(False)
        if mark is None and differs.any():
            doubt = f"{cells.first(name, differs)}, which may have decimals or thousands."
            remedy = "Set --decimal point or --decimal comma."
            has_commas = text.str.contains(",").any()
            if has_commas and cells.separator != ",":
                raise InputError(f"{doubt} {remedy}")
            if has_commas or cells.separator == ";":
                cells.warn(f"{doubt} It is read as {as_point.filter(differs)[0]:g}. {remedy}")
            mark = _POINT
        if mark is _COMMA:
            self._require_no_number_cells(name, text, as_comma)
        return as_comma if mark is _COMMA else as_point, mark

    def _require_no_number_cells(self, name: str, text: pl.Series, as_comma: pl.Series) -> None:
        """Where 1.234 may be a number cell's own digits, `predict` will read it as those."""
        cells = self._cells
        differs = (text.cast(pl.Float64, strict=False) != as_comma).fill_null(False)
        if not (cells.as_written or cells.classic) and differs.any():
            raise InputError(
                f"{cells.first(name, differs)}, which may be a number or text with thousands, as "
                "other cells have a decimal comma. Store the column as numbers, or export a CSV."
            )

    @cached_property
    def _decimal_mark(self) -> DecimalMark | None:
        """What most of the columns that can be read in only one way say."""
        cells = self._cells
        votes: Counter[DecimalMark] = Counter()
        for name in cells.readable:
            text = cells.text(name).drop_nulls().unique()
            if not cells.classic and (bare := undecorated(text)):
                text = bare.text
            fitting = [m for m in DecimalMark if not parse_numbers(text, m).has_nulls()]
            votes.update(fitting if len(fitting) == 1 else [])
        tie = _POINT if cells.separator == "," else _COMMA
        return max(votes, key=lambda mark: (votes[mark], mark is tie), default=None)

    def _dates(self, name: str, text: pl.Series) -> Parsed:
        cells, order = self._cells, self.stated(name).dates
        if self.stated(name).content is Content.DATE:  # elsewhere, 20240131 is a number
            text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
        glance = self._plain(_glance(text))
        if not any(parse_dates(glance, order).count() for order in DateOrder):
            return Parsed.of(text, _no_values(text), ColumnFormat(Content.DATE, dates=order))
        text = self._plain(text)
        of_birth = bool(OF_BIRTH.search(name)) and not cells.classic
        stated = replace(self.stated(name), of_birth=of_birth)
        latest = LAST_SHORT_YEAR if cells.classic else last_short_year(stated)
        days = {
            order: parse_dates(text, order, latest) for order in ([order] if order else DateOrder)
        }
        most = max(values.count() for values in days.values())
        rivals = [order for order, values in days.items() if values.count() == most]
        order, is_dates = rivals[0] if len(rivals) == 1 else None, 2 * most > text.count()
        differs = days[rivals[0]].ne_missing(days[rivals[-1]])
        if is_dates and differs.any() and not (order := self._date_order):
            raise InputError(
                f"{cells.first(name, differs)}, where the day or the month may come first. "
                "Set --dates dmy or --dates mdy."
            )
        best = days[order or rivals[0]]
        if is_dates and has_short_years(text.filter(best.is_not_null())):
            cells.warn(
                f"{cells.source}: column {name!r} has years of two digits, which are read as "
                f"{1901 + latest} to {2000 + latest}. If that is wrong, write them in full."
            )
        return Parsed.of(text, best, ColumnFormat(Content.DATE, dates=order, of_birth=of_birth))

    @cached_property
    def _date_order(self) -> DateOrder | None:
        """What the columns that can be read in only one way all say."""
        votes = set()
        for name in self._cells.readable:
            text = self._plain(self._cells.text(name).drop_nulls().unique())
            fitting = [o for o in DateOrder if not parse_dates(text, o).has_nulls()]
            votes.update(fitting if len(fitting) == 1 else [])
        return votes.pop() if len(votes) == 1 else None

    def _plain(self, text: pl.Series) -> pl.Series:
        return text if self._cells.classic else plain_timestamps(text)


def _times(_: str, text: pl.Series) -> Parsed:
    return Parsed.of(text, parse_times(text), ColumnFormat(Content.TIME))


def _could_differ(text: pl.Series) -> bool:
    """Whether numbers that read well with a decimal point might be meant with a comma."""
    glance = _glance(text)
    if any(map(_ONLY_WITH_POINT.fullmatch, glance.to_list())):
        return False
    return text.str.contains("[.,]").any() and not parse_numbers(glance, _COMMA).has_nulls()


def _no_values(text: pl.Series) -> pl.Series:
    return pl.Series(np.full(len(text), np.nan), nan_to_null=True)


def _is_null(column: pl.Series) -> Bools:
    if column.null_count() in (0, len(column)):
        return np.full(len(column), column.has_nulls())
    return column.is_null().to_numpy()


def _glance(text: pl.Series) -> pl.Series:
    return (text.drop_nulls() if text.has_nulls() else text).head(_GLANCE)
