"""A user's table as typed columns."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from collab_core._data import MAX_CLASSES, MISSING_CODE, NOT_AVAILABLE, Coded, Features, Kind, Rows
from collab_core._errors import InputError, listing
from collab_core._tables.files import read_frame

_MISSING = ["", "N/A", "?", "NULL", "NAN"]
_MISSING_NUMBER = [*_MISSING, NOT_AVAILABLE]
_MANY_DUPLICATES = 0.1
_NUMBER_IN_ANOTHER_STYLE = r"^[-+\u2212(]?[$\u00a3\u20ac]?\s?\d[\d.,'\u2019\s]*[%$\u00a3\u20ac)]?$"


class Table:
    """A file's columns. `warn` hears of anything that may not be read as its owner meant."""

    def __init__(self, frame: pl.DataFrame, source: str, warn: Callable[[str], None]) -> None:
        self.skipped_lines: list[int] = []
        self._columns = {column.name: column for column in frame}
        self._height = frame.height
        self._source = source
        self._warn = warn

    @classmethod
    def read(cls, path: Path, warn: Callable[[str], None]) -> "Table":
        frame, skipped = read_frame(path)
        table = cls(frame, str(path), warn)
        table.skipped_lines = skipped
        return table

    def __len__(self) -> int:
        return self._height

    def rows(self, label: str) -> Rows:
        """The labelled rows. Every other column is a feature."""
        rows = self._all_rows(label, not_features={label})
        return rows[rows.labels.codes != MISSING_CODE]

    def rows_by_site(self, label: str, site_column: str) -> dict[str, Rows]:
        if site_column == label:
            raise InputError("--site-column and --label name the same column. Give each its own.")
        sites = self.sites(site_column)
        rows = self._all_rows(label, not_features={label, site_column})
        labelled = rows.labels.codes != MISSING_CODE
        by_site = {site: rows[labelled & (sites.codes == i)] for i, site in enumerate(sites.levels)}
        if unlabelled := [repr(site) for site, its_rows in by_site.items() if not len(its_rows)]:
            raise InputError(
                f"{self._source}: no row of site {listing(unlabelled)} has a label. "
                "Label its rows, or remove them."
            )
        return by_site

    def sites(self, column: str) -> Coded:
        sites = _coded(self._text(self._column(column, "--site-column"), missing=[""]))
        if len(blank := np.flatnonzero(sites.codes == MISSING_CODE)):
            raise InputError(
                f"{self._source}: {len(blank):,} row(s) have no site in column {column!r}, first "
                f"row {blank[0] + 1}. Name their site, or remove them."
            )
        return sites

    def features(self, kinds: Mapping[str, Kind]) -> Features:
        """The columns that a model reads, as the kinds that it expects."""
        if absent := [repr(name) for name in kinds if name not in self._columns]:
            raise InputError(
                f"{self._source} lacks {listing(absent)}, which the model reads. "
                "Give it the columns that the model was trained on; cells may be empty."
            )
        numbers, texts = {}, {}
        for name, kind in kinds.items():
            column = self._columns[name]
            if kind is Kind.CATEGORICAL:
                texts[name] = self._categories(column)
                continue
            numbers[name], strays = self._numbers(column)
            if strays.any():
                raise InputError(
                    f"{self._first(column, strays)}, where the model expects a number. "
                    "Correct the cell, or leave it empty."
                )
        return self._assemble(numbers, texts)

    def _all_rows(self, label: str, not_features: set[str]) -> Rows:
        labels = self._labels(label)
        numbers, texts = {}, {}
        for name, column in self._columns.items():
            if name in not_features:
                continue
            values, strays = self._numbers(column)
            if strays.any():
                texts[name] = self._categories(column)
                self._check_categories(column, texts[name], strays)
            elif not values.count():
                # Other sites decide its kind, so its NAs must stay as `predict` would read them.
                texts[name] = self._categories(column)
            else:
                numbers[name] = values
        if not numbers and not texts:
            raise InputError(f"{self._source} has no column to learn from. Add feature columns.")
        repeats = self._height - pl.DataFrame(list(self._columns.values())).n_unique()
        if repeats > _MANY_DUPLICATES * self._height:
            self._warn(
                f"{self._source}: {repeats:,} of {self._height:,} rows repeat another. If they are "
                "copies, remove them: the certificate holds only for independent rows."
            )
        return Rows(self._assemble(numbers, texts), labels)

    def _categories(self, column: pl.Series) -> Coded:
        # Parquet, pandas and spreadsheets each spell booleans in their own letter case.
        booleans = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
        return _coded(self._text(column, _MISSING).replace(booleans))

    def _labels(self, name: str) -> Coded:
        column = self._column(name, "--label")
        text = self._text(column, _MISSING_NUMBER)
        # 1 and 1.0 are one class, whichever way a site's export spells it.
        labels = _coded(text.str.replace(r"^(-?\d+)\.0*$", "${1}"))
        if not labels.levels:
            raise InputError(f"{self._source}: column {name!r} is empty. Check --label.")
        if len(labels.levels) > MAX_CLASSES:
            raise InputError(
                f"{self._source}: column {name!r} has {len(labels.levels):,} values, and the limit "
                f"is {MAX_CLASSES:,}. Choose a --label that holds classes, not measurements."
            )
        if len(labels.levels) > 50 and text.cast(pl.Float64, strict=False).count() == text.count():
            self._warn(
                f"{self._source}: {name!r} holds {len(labels.levels)} different numbers, and each "
                "is a class. If it is a measurement, cut it into a few classes first."
            )
        if unlabelled := text.null_count():
            self._warn(f"{self._source}: {unlabelled:,} row(s) have no label and are set aside.")
        if len({level.casefold() for level in labels.levels}) < len(labels.levels):
            self._warn(
                f"{self._source}: labels that differ only in letter case are separate classes: "
                f"{listing(map(repr, labels.levels))}. If they are one, spell them alike."
            )
        return labels

    def _check_categories(self, column: pl.Series, coded: Coded, strays: pl.Series) -> None:
        text = self._text(column, _MISSING_NUMBER)
        if text.str.contains(_NUMBER_IN_ANOTHER_STYLE).sum() > text.count() / 2:
            self._warn(
                f"{self._first(column, strays)}, so the column is read as categories. If it holds "
                "numbers, write them like 1234.5 and leave missing cells empty."
            )
        elif len(coded.levels) > max(20, text.count() / 2):
            self._warn(
                f"{self._source}: column {column.name!r} is read as {len(coded.levels):,} "
                "categories. If it holds identifiers or free text, remove it; if dates, turn them "
                "into numbers."
            )

    def _column(self, name: str, option: str) -> pl.Series:
        if name not in self._columns:
            raise InputError(
                f"{self._source} has no column {name!r}. "
                f"Set {option} to one of {listing(map(repr, self._columns), 40)}."
            )
        return self._columns[name]

    def _text(self, column: pl.Series, missing: list[str]) -> pl.Series:
        try:
            text = column.cast(pl.String).str.strip_chars().str.normalize("NFC")
        except pl.exceptions.PolarsError:
            raise InputError(
                f"{self._source}: column {column.name!r} holds {column.dtype}. "
                "Convert it to numbers or text, or remove it."
            ) from None
        return text.set(text.str.to_uppercase().is_in(missing).fill_null(False), None)

    def _numbers(self, column: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The cells as numbers, and which of them are neither a number nor missing."""
        if column.dtype.is_numeric():
            cells = column.cast(pl.Float64).fill_nan(None)
        else:
            cells = self._text(column, _MISSING_NUMBER)
        values = cells.cast(pl.Float64, strict=False)
        # Beyond this, squaring a value overflows.
        return values, cells.is_not_null() & ~(values.abs() < 1e100).fill_null(False)

    def _first(self, column: pl.Series, strays: pl.Series) -> str:
        row = int(strays.arg_true()[0])
        return f"{self._source}: row {row + 1} of {column.name!r} holds {str(column[row])[:40]!r}"

    def _assemble(self, numbers: Mapping[str, pl.Series], texts: Mapping[str, Coded]) -> Features:
        matrix = np.empty((self._height, len(numbers)))
        for i, values in enumerate(numbers.values()):
            matrix[:, i] = values.to_numpy()
        return Features(tuple(numbers), matrix, texts)


def _coded(text: pl.Series) -> Coded:
    levels = tuple(sorted(text.drop_nulls().unique()))
    codes = text.cast(pl.Enum(levels)).to_physical().cast(pl.Int32).fill_null(MISSING_CODE)
    return Coded(levels, codes.to_numpy())
