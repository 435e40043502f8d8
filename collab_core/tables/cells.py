"""What a sheet's cells mean. A column is judged by all its cells, and then by the other columns."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from collab_core.base.errors import InputError
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Coded
from collab_core.tables.dates import has_short_years, parse_dates
from collab_core.tables.numbers import finite, parse_numbers
from collab_core.tables.options import DateOrder, DecimalMark, ReadOptions

_MISSING = ["", "N/A", "#N/A", "?", "NULL", "NAN"]
_GLANCE = 200
_SHORT_CODE = r"^[A-Z0-9]{2}$"
# Parquet, pandas and spreadsheets each spell booleans in their own letter case.
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


@dataclass(frozen=True)
class Parsed:
    """A column as numbers or days, and which of its cells are neither that nor missing."""

    values: pl.Series
    strays: pl.Series
    is_date: bool = False


class Cells:
    """Reads columns of cells as numbers, dates or categories.

    `place` names a row for a message. `separator` is None unless the file is delimited text.
    """

    def __init__(
        self,
        columns: Mapping[str, pl.Series],
        options: ReadOptions,
        source: str,
        place: Callable[[int], str],
        separator: str | None,
        warn: Callable[[str], None],
    ) -> None:
        self.columns = columns
        self._options, self._source, self._place = options, source, place
        self._separator, self._warn = separator, warn
        self._missing = [*_MISSING, *(word.strip().upper() for word in options.missing)]
        markers = parse_numbers(pl.Series(self._missing), DecimalMark.POINT)
        self._missing_numbers: list[float] = markers.drop_nulls().to_list()

    def raw_text(self, name: str) -> pl.Series:
        column = self.columns[name]
        try:
            return column.cast(pl.String).str.strip_chars().str.normalize("NFC")
        except pl.exceptions.PolarsError:
            raise InputError(
                f"{self._source}: column {name!r} holds {column.dtype}. "
                "Convert it to numbers or text, or leave it out with --drop."
            ) from None

    def text(self, name: str, *, keep_na: bool = False) -> pl.Series:
        text = self.raw_text(name)
        missing = self._missing if keep_na else [*self._missing, NOT_AVAILABLE]
        return text.set(text.str.to_uppercase().is_in(missing).fill_null(False), None)

    def categories(self, name: str) -> Coded:
        """NA stays a level: only a model can say whether it is a value or a gap."""
        return coded(self.text(name, keep_na=True).replace(_BOOLEANS))

    def parse(self, name: str) -> Parsed:
        """The reading of the column that leaves the fewest strays."""
        column = self.columns[name]
        if column.dtype.is_numeric():
            cells = column.cast(pl.Float64).fill_nan(None)
            cells = cells.set(cells.is_in(self._missing_numbers).fill_null(False), None)
            return _parsed(cells, finite(cells))
        text = self.text(name)
        if not text.drop_nulls().head(_GLANCE).str.contains(r"\d").any():
            return _parsed(text, parse_numbers(text, DecimalMark.POINT))
        values = self._numbers(name, text)
        if self._missing_numbers:  # -999 marks a gap also where it is written -999.0
            marked = values.is_in(self._missing_numbers).fill_null(False)
            text, values = text.set(marked, None), values.set(marked, None)
        numbers = _parsed(text, values)
        if 2 * numbers.strays.sum() <= text.count():
            return numbers
        dates = _parsed(text, self._dates(name, text), is_date=True)
        return min(numbers, dates, key=lambda parsed: parsed.strays.sum())

    def first(self, name: str, marked: pl.Series) -> str:
        """The start of a message about the first marked cell."""
        row = int(marked.arg_true()[0])
        cell = str(self.columns[name][row]).strip()[:40]
        return f"{self._source}, {self._place(row)}: column {name!r} holds {cell!r}"

    def na_is_missing(self, name: str) -> bool:
        """Whether NA among these categories is a gap. It may also be a carrier or a region."""
        marked = self.text(name, keep_na=True).str.to_uppercase() == NOT_AVAILABLE
        if not marked.any():
            return False
        others = self.text(name).drop_nulls().unique()
        among_codes = (others == others.str.to_uppercase()).all() and (
            others.str.contains(_SHORT_CODE) & (others != "NO")
        ).any()
        marks_gaps, has_other_gaps = self._gap_markers
        is_missing = not among_codes and (marks_gaps or not has_other_gaps)
        if is_missing != marks_gaps:
            remedy = (
                f"a value, add --categorical {name!r}" if is_missing else "a gap, add --missing NA"
            )
            self._warn(
                f"{self.first(name, marked)}, which is read as "
                f"{'a gap' if is_missing else 'a value'}. If it is {remedy}."
            )
        return is_missing

    @cached_property
    def _gap_markers(self) -> tuple[bool, bool]:
        """Whether NA marks gaps among numbers, and whether anything else marks a gap."""
        by_na = by_other = False
        for name in self._readable:
            with_na, without = self.text(name, keep_na=True), self.text(name)
            by_other |= with_na.has_nulls()
            if without.count() < with_na.count():
                by_na |= bool(without.drop_nulls().str.contains(r"^[-+]?[\d.,]+$").all())
        return by_na, by_other

    @cached_property
    def _readable(self) -> list[str]:
        return [n for n, c in self.columns.items() if c.dtype == pl.String or c.dtype.is_numeric()]

    def _numbers(self, name: str, text: pl.Series) -> pl.Series:
        point, comma = DecimalMark.POINT, DecimalMark.COMMA
        # Outside delimited text, 1.234 is what a number cell holds, whatever the locale.
        stated = DecimalMark(self._options.decimal) if self._options.decimal else None
        if stated and (self._separator or stated is point):
            return parse_numbers(text, stated)
        as_point = parse_numbers(text, point)
        complete = as_point.count() == text.count()
        if complete and not (
            _could_differ(text) if self._separator else text.str.contains(",").any()
        ):
            return as_point
        as_comma = parse_numbers(text, comma)
        mark = stated or self._decimal_mark
        if as_comma.count() != as_point.count():
            # In a file of decimal points, 1,2 is more likely a list of codes.
            wins = as_comma.count() > as_point.count() and mark is not point
            if wins and not stated and self._separator in (",", None):
                self._warn(
                    f"{self.first(name, as_point.ne_missing(as_comma))}, which is read as a number "
                    f"with a decimal comma. If it is a list of codes, add --categorical {name!r}."
                )
            return as_comma if wins else as_point
        differs = (as_point != as_comma).fill_null(False)
        if mark is None and differs.any():
            doubt = f"{self.first(name, differs)}, which may have decimals or thousands."
            remedy = "Set --decimal point or --decimal comma."
            has_commas = text.str.contains(",").any()
            if has_commas and self._separator != ",":
                raise InputError(f"{doubt} {remedy}")
            if has_commas or self._separator == ";":
                self._warn(f"{doubt} It is read as {as_point.filter(differs)[0]:g}. {remedy}")
        return as_comma if mark is comma else as_point

    @cached_property
    def _decimal_mark(self) -> DecimalMark | None:
        """What most of the columns that can be read in only one way say."""
        votes: Counter[DecimalMark] = Counter()
        for name in self._readable:
            text = self.text(name).drop_nulls().unique()
            fitting = [m for m in DecimalMark if not parse_numbers(text, m).has_nulls()]
            votes.update(fitting if len(fitting) == 1 else [])
        tie = DecimalMark.POINT if self._separator == "," else DecimalMark.COMMA
        return max(votes, key=lambda mark: (votes[mark], mark is tie), default=None)

    def _dates(self, name: str, text: pl.Series) -> pl.Series:
        glance = text.drop_nulls().head(_GLANCE)
        if not any(parse_dates(glance, order).count() for order in DateOrder):
            return pl.Series([None] * len(text), dtype=pl.Float64)
        stated = DateOrder(self._options.dates) if self._options.dates else None
        days = {order: parse_dates(text, order) for order in ([stated] if stated else DateOrder)}
        best = max(days.values(), key=pl.Series.count)
        rivals = [other for other in days.values() if other.count() == best.count()]
        differs = rivals[0].ne_missing(rivals[-1])
        if 2 * best.count() <= text.count():
            return best
        if differs.any():
            if not (order := self._date_order):
                raise InputError(
                    f"{self.first(name, differs)}, where the day or the month may come first. "
                    "Set --dates dmy or --dates mdy."
                )
            best = days[order]
        if has_short_years(text.filter(best.is_not_null())):
            self._warn(
                f"{self._source}: column {name!r} has years of two digits, which are read as 1969 "
                "to 2068. If that is wrong, write them in full."
            )
        return best

    @cached_property
    def _date_order(self) -> DateOrder | None:
        """What the columns that can be read in only one way all say."""
        votes = set()
        for name in self._readable:
            text = self.text(name).drop_nulls().unique()
            fitting = [o for o in DateOrder if not parse_dates(text, o).has_nulls()]
            votes.update(fitting if len(fitting) == 1 else [])
        return votes.pop() if len(votes) == 1 else None


def coded(text: pl.Series) -> Coded:
    levels = tuple(sorted(text.drop_nulls().unique()))
    codes = text.cast(pl.Enum(levels)).to_physical().cast(pl.Int32).fill_null(MISSING_CODE)
    return Coded(levels, codes.to_numpy())


def _parsed(cells: pl.Series, values: pl.Series, *, is_date: bool = False) -> Parsed:
    return Parsed(values, cells.is_not_null() & values.is_null(), is_date)


def _could_differ(text: pl.Series) -> bool:
    """Whether numbers that read well with a decimal point might be meant with a comma."""
    glance = text.drop_nulls().head(_GLANCE)
    return (
        not parse_numbers(glance, DecimalMark.COMMA).has_nulls() and text.str.contains("[.,]").any()
    )
