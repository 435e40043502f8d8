"""A table's cells as text, with their gaps, and where each stands in its file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.base.spelling import fold, tidy
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Coded
from collab_core.data.truths import SPELLINGS, are_truths, truth_of
from collab_core.tables.cells.findings import ColumnFindings, trimmed
from collab_core.tables.cells.markers import USUAL_GAPS, Markers

_FEW_CELLS = 1_000  # Python codes these in less time than it takes to call polars
_SHORT_CODE = r"^[A-Z0-9]{2}$"
# Parquet, pandas and spreadsheets each spell booleans in their own letter case.
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


@dataclass(frozen=True)
class Cells:
    """Some rows of a table, by column.

    The `classic` reading knows no money, percentage, limit or time, takes `.` for text, and keeps
    spaces as they are. Ledgers' fingerprints and models of formats 1 and 2 rest on it, so it must
    never change.
    """

    columns: Mapping[str, pl.Series]
    markers: Markers
    source: str
    place: Callable[[int], str]  # names a row for a message
    warn: Callable[[str], None]
    separator: str | None = None  # of delimited text
    as_written: bool = False  # its text is a person's, and is never a number cell's own digits
    classic: bool = False

    def raw_text(self, name: str) -> pl.Series:
        column = self.columns[name]
        if self._findings.of(name).is_trimmed:
            return column
        if column.dtype == pl.Duration:
            column = _as_clock(column)
        try:
            return trimmed(column.cast(pl.String))
        except pl.exceptions.PolarsError:
            raise InputError(
                f"{self.source}: column {name!r} holds {column.dtype}. "
                "Convert it to numbers or text, or leave it out with --drop."
            ) from None

    def text(self, name: str, *, keep_na: bool = False) -> pl.Series:
        """Null where there is a gap."""
        if not (self._findings.of(name).has_gap_text or self.markers.own_in(name)):
            return self.raw_text(name)
        if (name, keep_na) not in self._latest_text:
            self._latest_text.clear()
            self._latest_text[name, keep_na] = self._without_gaps(name, keep_na)
        return self._latest_text[name, keep_na]

    def _without_gaps(self, name: str, keep_na: bool) -> pl.Series:
        text, missing = self.raw_text(name), self.markers.texts(name, classic=self.classic)
        missing = missing if keep_na else [*missing, NOT_AVAILABLE]
        cell = pl.first()
        kept = pl.when(~cell.str.to_uppercase().is_in(missing)).then(cell)
        return text.to_frame().select(kept).to_series()

    def is_bare_numbers(self, name: str) -> bool:
        """If so, there is no need to look for units, limits or codes."""
        return self._findings.of(name).is_bare_numbers

    def words(self, text: pl.Series) -> pl.Series:
        """With spaces that look alike made alike."""
        if self.classic:
            return text
        levels = text.drop_nulls().unique()
        odd = levels.filter(levels.str.contains(r"\s\s|[^!-~ ]"))
        changes = {level: tidy(level) or None for level in odd if tidy(level) != level}
        return text.replace(changes) if changes else text

    def categories(self, name: str) -> Coded:
        """NA stays a level: only a model can say whether it is a value or a gap."""
        text = self.text(name, keep_na=True)
        column = coded(text)
        if all(level == tidy(level) and level not in _BOOLEANS for level in column.levels):
            return column
        return coded(self.words(text).replace(_BOOLEANS))

    def listed(
        self, name: str, categories: Mapping[str, tuple[str, ...]]
    ) -> tuple[Coded, pl.Series]:
        """The cells as a codebook's categories, and which are none of those, nor a gap."""
        exact = {text: category for category, texts in categories.items() for text in texts}
        exact |= {category: category for category in categories}
        folded = {fold(text): category for text, category in exact.items()}
        if are_truths(categories):
            by_truth = {truth_of(category): category for category in categories}
            words = (
                (word, by_truth.get(truth)) for pair in SPELLINGS for truth, word in enumerate(pair)
            )
            folded = {word: category for word, category in words if category} | folded
        # A listed category is no gap, unless a marker for this very column says so.
        gaps = {fold(marker.text) for marker in self.markers.own_in(name) if marker.column}
        text = self.words(self.raw_text(name))
        meanings = {
            level: exact.get(level) or folded.get(fold(level))
            for level in text.drop_nulls().unique()
            if fold(level) not in gaps
        }
        found = text.replace_strict(meanings, default=None, return_dtype=pl.String)
        is_gap = self.text(name).is_null() | ~text.is_in(list(meanings)).fill_null(False)
        return coded(found), found.is_null() & ~is_gap

    def first(self, name: str, marked: pl.Series) -> str:
        """The start of a message about the first marked cell."""
        return f"{self.source}, {self.at(name, int(marked.arg_true()[0]))}"

    def at(self, name: str, row: int) -> str:
        cell = str(self.columns[name][row]).strip()[:40]
        return f"{self.place(row)}: column {name!r} holds {cell!r}"

    def na_is_missing(self, name: str) -> bool:
        """Whether NA among these categories is a gap. It may also be a carrier or a region."""
        if not self._findings.of(name).has_gap_text:
            return False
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
            self.warn(
                f"{self.first(name, marked)}, which is read as "
                f"{'a gap' if is_missing else 'a value'}. If it is {remedy}."
            )
        return is_missing

    @cached_property
    def _gap_markers(self) -> tuple[bool, bool]:
        """Whether NA marks gaps among numbers, and whether anything else marks a gap."""
        by_na = by_other = False
        for name in self.readable:
            with_na, without = self.text(name, keep_na=True), self.text(name)
            by_other |= with_na.has_nulls()
            if without.count() < with_na.count():
                by_na |= bool(without.drop_nulls().str.contains(r"^[-+]?[\d.,]+$").all())
        return by_na, by_other

    @cached_property
    def _latest_text(self) -> dict[tuple[str, bool], pl.Series]:
        """Several steps in a row ask for the same column."""
        return {}

    @cached_property
    def _findings(self) -> ColumnFindings:
        return ColumnFindings(self.columns, [*USUAL_GAPS, NOT_AVAILABLE])

    @cached_property
    def readable(self) -> list[str]:
        return [n for n, c in self.columns.items() if c.dtype == pl.String or c.dtype.is_numeric()]


def coded(text: pl.Series) -> Coded:
    if len(text) <= _FEW_CELLS:
        cells = text.to_list()
        levels = tuple(sorted(set(cells) - {None}))
        places = {level: place for place, level in enumerate(levels)}
        return Coded(levels, np.array([places.get(c, MISSING_CODE) for c in cells], np.int32))
    levels = tuple(sorted(text.drop_nulls().unique()))
    codes = text.cast(pl.Enum(levels)).to_physical().cast(pl.Int32).fill_null(MISSING_CODE)
    return Coded(levels, codes.to_numpy())


def _as_clock(durations: pl.Series) -> pl.Series:
    seconds = pl.lit(durations).dt.total_seconds().abs()
    minutes, rest = ((part % 60).cast(pl.String).str.zfill(2) for part in (seconds // 60, seconds))
    sign = pl.when(pl.lit(durations).dt.total_seconds() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    return pl.select(pl.format("{}{}:{}:{}", sign, seconds // 3_600, minutes, rest)).to_series()
