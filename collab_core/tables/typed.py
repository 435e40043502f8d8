"""Deciding each feature's kind, or keeping it back."""

import shlex
from dataclasses import replace

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.data.formats import UNKNOWN, ColumnFormat, Content, DecimalMark, only
from collab_core.data.rows import Coded, Floats
from collab_core.tables.cells.cells import Cells
from collab_core.tables.cells.markers import marked_by
from collab_core.tables.cells.numbers import parse_numbers
from collab_core.tables.cells.parsing import Parsed, Parser
from collab_core.tables.codebook.breaches import Breaches
from collab_core.tables.columns import Columns
from collab_core.tables.people.guards import (
    BIRTH_DATES,
    POSTCODES,
    direct_identifier,
    why_keep_back,
)

MAX_CATEGORIES = 1_000_000
_NUMBER_IN_ANOTHER_STYLE = r"^[-+\u2212(]?[$\u00a3\u20ac]?\s?\d[\d.,'\u2019\s]*[%$\u00a3\u20ac)]?$"
_AS_THE_ID = "If it tells people apart, make it the --id-column."
_INSTEAD = {
    BIRTH_DATES: "Better, export each person's age in years in its place.",
    POSTCODES: "Better, export a region in its place.",
}


class TypedColumns:
    """The features so far, each as numbers or categories, and the columns kept back."""

    def __init__(self, cells: Cells, parser: Parser, columns: Columns, breaches: Breaches) -> None:
        self.used: dict[str, Floats | Coded] = {}
        self.kept_back: dict[str, str] = {}
        self.na_missing: set[str] = set()
        self._found: dict[str, ColumnFormat] = {}
        self._cells, self._parser, self._columns, self._breaches = cells, parser, columns, breaches
        self._source, self._warn = cells.source, cells.warn

    def add(self, name: str) -> None:
        self._columns.require_usable(name)
        stated = self._parser.stated(name)
        if stated.content is None:
            self._infer(name)
        elif stated.content is not Content.CATEGORY:
            parsed = self._parser.parse(name)
            self._breaches.check_values(self._cells, name, stated, parsed)
            self._use_values(name, parsed)
        elif stated.categories:
            self._use_categories(name, self._breaches.categories(self._cells, name, stated))
        else:
            self._use_categories(name, self._cells.categories(name))

    def formats(self) -> dict[str, ColumnFormat]:
        """A column that shows no decimal mark or date order takes the one that the others share."""
        found = self._found.values()
        marks = {f.decimal for f in found if f.decimal} if self._cells.separator else set()
        orders = {f.dates for f in found if f.dates}
        formats = {}
        for name, own in self._found.items():
            stated = self._parser.stated(name)
            decimal = own.decimal or stated.decimal or only(marks)
            dates = own.dates or stated.dates or only(orders)
            formats[name] = replace(
                stated,
                content=stated.content or own.content,
                unit=stated.unit or own.unit,
                decimal=decimal if own.content is Content.NUMBER else None,
                dates=dates if own.content is Content.DATE else None,
                of_birth=own.of_birth,
            )
        return formats

    def _infer(self, name: str) -> None:
        parsed = None if name in self._columns.categorical else self._parser.parse(name)
        numeric = parsed if parsed and parsed.values.count() > parsed.strays.sum() else None
        if suspicion := self._suspicion(name, numeric):
            self.kept_back[name] = f"looks like {suspicion}"
            self._warn(
                f"{self._source}: column {name!r} looks like {suspicion}, and is kept back. To use "
                f"it, add --include {name!r}. {_INSTEAD.get(suspicion, _AS_THE_ID)}"
            )
        elif numeric and not numeric.strays.any():
            self._use_values(name, numeric)
            if numeric.format.content is Content.NUMBER and not self._cells.is_bare_numbers(name):
                self._announce_codes(name)
        else:
            # An empty column is here too. Other sites decide its kind, so its NAs must stay as
            # `predict` would read them.
            self._use_categories(name, self._cells.categories(name))
            if parsed and parsed.strays.any():
                self._announce_strays(name, parsed)
                if self._cells.na_is_missing(name):
                    self.na_missing.add(name)

    def _suspicion(self, name: str, numeric: Parsed | None) -> str | None:
        if name in self._columns.included:
            return None
        if name in self._columns.unnamed:
            return "a row index"
        cells = (numeric.values if numeric else self._cells.text(name)).drop_nulls()
        content = numeric.format.content if numeric else Content.CATEGORY
        if kind := direct_identifier(name, cells, holds_dates=content is Content.DATE):
            return kind
        is_plain = not numeric or (content is Content.NUMBER and not numeric.bare)
        return why_keep_back(name, cells) if is_plain else None

    def _use_values(self, name: str, parsed: Parsed) -> None:
        self.used[name], self._found[name] = parsed.values.to_numpy(), parsed.format
        if parsed.bare and (limits := parsed.bare.sides.is_not_null()).any():
            self._warn(
                f"{self._cells.first(name, limits)}. Its {limits.sum():,} such cell(s) are read as "
                "numbers just beyond their limit: <5 as 4.995, and >5 as 5.005."
            )
        self._announce_markers(name, parsed.values)

    def _announce_markers(self, name: str, values: pl.Series) -> None:
        """A marker for all columns that lies among this one's values may be a value here."""
        own = self._cells.markers.own_in(name)
        for marker in (marker for marker in own if not marker.column and values.count() > 1):
            number = parse_numbers(pl.Series([marker.text.strip()]), DecimalMark.POINT)[0]
            cells = values.drop_nulls().to_numpy()
            margin = max(1, np.ptp(cells) / 20)
            if number is None or not cells.min() - margin <= number <= cells.max() + margin:
                continue
            if count := marked_by(marker, self._cells.raw_text(name)).sum():
                self._warn(
                    f"{self._source}: --missing {marker.text!r} blanks {count:,} cell(s) of "
                    f"{name!r}, where it could be a real value. If it is meant for one column, "
                    f"write --missing {shlex.quote(f'COLUMN={marker.text}')}."
                )

    def _use_categories(self, name: str, column: Coded) -> None:
        if len(column.levels) > MAX_CATEGORIES:
            raise InputError(
                f"{self._source}: column {name!r} has {len(column.levels):,} categories, and the "
                f"limit is {MAX_CATEGORIES:,}. Leave it out with --drop."
            )
        self.used[name] = column
        self._found[name] = UNKNOWN if column.is_blank else ColumnFormat(Content.CATEGORY)

    def _announce_codes(self, name: str) -> None:
        column = self._cells.columns[name]
        if (
            not column.dtype.is_numeric()
            and (padded := column.cast(str).str.contains(r"^\s*0\d")).any()
        ):
            self._warn(
                f"{self._cells.first(name, padded)}, which is read as a number. If it is a code, "
                f"add --categorical {name!r}."
            )

    def _announce_strays(self, name: str, parsed: Parsed) -> None:
        text = self._cells.text(name)
        if parsed.values.count() > parsed.strays.sum():
            kind = (parsed.format.content or Content.NUMBER).plural
            remedy = f"If it holds {kind}, correct the cell, or add --missing with that text."
        elif text.str.contains(_NUMBER_IN_ANOTHER_STYLE).sum() > text.count() / 2:
            remedy = "If it holds numbers, write them like 1234.5, or set --decimal."
        else:
            return
        self._warn(
            f"{self._cells.first(name, parsed.strays)}, so the column is read as categories. "
            f"{remedy} If it holds categories, add --categorical {name!r}."
        )
