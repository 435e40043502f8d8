"""Deciding each feature's kind, or keeping it back."""

from collections.abc import Callable, Collection

from collab_core.base.errors import InputError
from collab_core.data.rows import Coded, Floats
from collab_core.tables.cells import Cells, Parsed
from collab_core.tables.columns import Columns
from collab_core.tables.guards import why_keep_back

MAX_CATEGORIES = 1_000_000
_NUMBER_IN_ANOTHER_STYLE = r"^[-+\u2212(]?[$\u00a3\u20ac]?\s?\d[\d.,'\u2019\s]*[%$\u00a3\u20ac)]?$"


class TypedColumns:
    """The features so far, each as numbers or categories, and the columns kept back."""

    def __init__(
        self,
        cells: Cells,
        columns: Columns,
        unnamed: Collection[str],
        source: str,
        warn: Callable[[str], None],
    ) -> None:
        self.used: dict[str, Floats | Coded] = {}
        self.kept_back: dict[str, str] = {}
        self.dates: set[str] = set()
        self.na_missing: set[str] = set()
        self._cells, self._columns, self._unnamed = cells, columns, unnamed
        self._source, self._warn = source, warn

    def add(self, name: str) -> None:
        parsed = None if name in self._columns.categorical else self._cells.parse(name)
        numeric = parsed if parsed and parsed.values.count() > parsed.strays.sum() else None
        if suspicion := self._suspicion(name, numeric):
            self.kept_back[name] = f"looks like {suspicion}"
            self._warn(
                f"{self._source}: column {name!r} looks like {suspicion}, and is kept back. To use "
                f"it, add --include {name!r}. If it tells people apart, make it the --id-column."
            )
        elif numeric and not numeric.strays.any():
            self.used[name] = numeric.values.to_numpy()
            if numeric.is_date:
                self.dates.add(name)
            else:
                self._announce_codes(name)
        else:
            # An empty column is here too. Other sites decide its kind, so its NAs must stay as
            # `predict` would read them.
            self.used[name] = self._categories(name)
            if parsed and parsed.strays.any():
                self._announce_strays(name, parsed)
                if self._cells.na_is_missing(name):
                    self.na_missing.add(name)

    def _suspicion(self, name: str, numeric: Parsed | None) -> str | None:
        if name in self._columns.included:
            return None
        if name in self._unnamed:
            return "a row index"
        if numeric:
            return None if numeric.is_date else why_keep_back(name, numeric.values.drop_nulls())
        return why_keep_back(name, self._cells.text(name).drop_nulls())

    def _categories(self, name: str) -> Coded:
        column = self._cells.categories(name)
        if len(column.levels) > MAX_CATEGORIES:
            raise InputError(
                f"{self._source}: column {name!r} has {len(column.levels):,} categories, and the "
                f"limit is {MAX_CATEGORIES:,}. Leave it out with --drop."
            )
        return column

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
            kind = "dates" if parsed.is_date else "numbers"
            remedy = f"If it holds {kind}, correct the cell, or add --missing with that text."
        elif text.str.contains(_NUMBER_IN_ANOTHER_STYLE).sum() > text.count() / 2:
            remedy = "If it holds numbers, write them like 1234.5, or set --decimal."
        else:
            return
        self._warn(
            f"{self._cells.first(name, parsed.strays)}, so the column is read as categories. "
            f"{remedy} If it holds categories, add --categorical {name!r}."
        )
