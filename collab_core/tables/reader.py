"""A user's table as typed columns. `serve`, `check`, `simulate` and `predict` all read here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold, name_digest
from collab_core.data.rows import (
    MAX_CLASSES,
    MISSING_CODE,
    Coded,
    Features,
    Fingerprints,
    Floats,
    Ints,
    Kind,
    Rows,
    SiteTable,
    Traits,
)
from collab_core.tables import guards
from collab_core.tables.cells import Cells, coded
from collab_core.tables.columns import Columns
from collab_core.tables.fingerprints import cell_fingerprints, id_fingerprints, row_fingerprints
from collab_core.tables.options import DEFAULTS, ReadOptions
from collab_core.tables.sheet import Sheet
from collab_core.tables.sources import Location, open_source
from collab_core.tables.typed import TypedColumns


@dataclass(frozen=True)
class Reading:
    """A table's labelled rows, and how they were read."""

    labelled: Rows
    label: str
    traits: Traits
    kept: Ints  # each labelled row's place in the table
    unused: Mapping[str, str]  # why each column that is neither feature nor label is not
    set_aside: Mapping[str, int]  # rows, by reason
    ids: Fingerprints  # of each labelled row's person, or 0
    chosen: Ints  # the labelled rows that are used: one a person

    @property
    def rows(self) -> Rows:
        return self.labelled if len(self.chosen) == len(self.kept) else self.labelled[self.chosen]

    def as_site(self) -> SiteTable:
        return SiteTable(self.rows, self.label, self.traits)


class Table:
    """A user's table. `warn` hears of anything that may not be read as its owner meant."""

    def __init__(
        self,
        sheet: Sheet | pl.DataFrame,
        source: str,
        warn: Callable[[str], None],
        options: ReadOptions = DEFAULTS,
        *,
        lenient: bool = False,
    ) -> None:
        self.sheet = sheet if isinstance(sheet, Sheet) else Sheet(sheet)
        self.columns = Columns(self.sheet.frame, source, options, lenient=lenient)
        self.name, self._warn, self._options = source, warn, options
        for note in self.sheet.notes:
            warn(note)

    @classmethod
    def read(
        cls,
        location: Location,
        warn: Callable[[str], None],
        options: ReadOptions = DEFAULTS,
        expected: Iterable[str | None] = (),
        *,
        lenient: bool = False,
    ) -> "Table":
        """The `expected` columns help to find the header."""
        names = [*expected, *options.rename, options.id_column]
        source = open_source(location)
        sheet = source.read(options, {fold(name.strip()) for name in names if name})
        return cls(sheet, str(source), warn, options, lenient=lenient)

    def __len__(self) -> int:
        return self.sheet.frame.height

    def sites(self, column: str) -> Coded:
        name = self.columns.require(column, "--site-column")
        text = self._cells().raw_text(name).replace("", None)
        if text.has_nulls():
            raise InputError(
                f"{self.name}: {text.null_count():,} row(s) have no site in column {name!r}, "
                f"first {self.sheet.place(text.is_null().arg_true()[0])}. "
                "Name their site, or remove them."
            )
        return coded(text).respelled()

    def features(self, kinds: Mapping[str, Kind]) -> Features:
        """The columns that a model reads, under its names and as the kinds that it expects."""
        if absent := [repr(name) for name in kinds if not self.columns.find(name)]:
            raise InputError(
                f"{self.name} lacks {listing(absent)}, which the model reads. "
                "Give it the columns that the model was trained on; cells may be empty."
            )
        cells = self._cells()
        columns: dict[str, Floats | Coded] = {}
        for wanted, kind in kinds.items():
            name = self.columns.require(wanted, "--rename")
            if kind is Kind.CATEGORICAL:
                columns[wanted] = cells.categories(name)
                continue
            parsed = cells.parse(name)
            if parsed.strays.any():
                raise InputError(
                    f"{cells.first(name, parsed.strays)}, where the model expects a number. "
                    "Correct the cell, or add --missing with that text if it marks a gap."
                )
            columns[wanted] = parsed.values.to_numpy()
        return _assemble(columns, len(self))

    def labelled(self, label: str, site_column: str | None = None, seed: int = 0) -> Reading:
        """`seed` chooses among a person's rows."""
        label = self.columns.require(label, "--label")
        unused = self.columns.excluded(label, site_column)
        labels = self._labels(label)
        kept = np.flatnonzero(labels.codes != MISSING_CODE)
        set_aside = {"have no label": len(self) - len(kept)}
        cells = self._cells(kept)
        typed = TypedColumns(cells, self.columns, self.sheet.unnamed, self.name, self._warn)
        for name in cells.columns:
            if name != label and name not in unused:
                typed.add(name)
        if not (columns := typed.used):
            raise InputError(f"{self.name} has no column to learn from. Add feature columns.")
        unused |= typed.kept_back
        rows = Rows(_assemble(columns, len(kept)), labels[kept])
        ids, chosen = np.zeros(len(kept), dtype=np.uint64), np.arange(len(kept))
        if self._options.id_column is None:
            used = filter(None, [*columns, label, site_column and self.columns.find(site_column)])
            if warning := guards.duplicates_warning(self.name, [cells.columns[n] for n in used]):
                self._warn(warning)
        else:
            people = coded(cells.text(self.columns.require(self._options.id_column, "--id-column")))
            values = [*(columns[name] for name in sorted(columns, key=fold)), rows.labels]
            order = row_fingerprints([*map(cell_fingerprints, values)], seed)
            ids = id_fingerprints(people, seed)
            chosen = self._one_row_each(ids, order)
            set_aside["have no id"] = int((people.codes == MISSING_CODE).sum())
            set_aside["repeat an id"] = len(kept) - len(chosen) - set_aside["have no id"]
        set_aside = {reason: count for reason, count in set_aside.items() if count}
        for reason, count in set_aside.items():
            self._warn(f"{self.name}: {count:,} row(s) {reason} and are set aside.")
        withheld = frozenset(map(name_digest, unused))
        traits = Traits(
            frozenset(typed.dates),
            frozenset(typed.na_missing),
            withheld,
            frozenset(self._options.missing),
        )
        return Reading(rows, label, traits, kept, unused, set_aside, ids, chosen)

    def by_site(self, label: str, site_column: str, seed: int = 0) -> dict[str, SiteTable]:
        sites, reading = self.sites(site_column), self.labelled(label, site_column, seed)
        codes = sites.codes[reading.kept[reading.chosen]]
        whole = reading.as_site()
        by_site = {site: whole.rows[codes == i] for i, site in enumerate(sites.levels)}
        if unlabelled := [repr(site) for site, its_rows in by_site.items() if not len(its_rows)]:
            raise InputError(
                f"{self.name}: no row of site {listing(unlabelled)} has a label. "
                "Label its rows, or remove them."
            )
        return {site: replace(whole, rows=rows) for site, rows in by_site.items()}

    def fingerprints(self, reading: Reading, names: Sequence[str], seed: int) -> Fingerprints:
        """Fingerprints of the labelled rows over these columns, whether or not they are used."""
        features, cells = reading.labelled.features, self._cells(reading.kept, warn=lambda _: None)
        columns = []
        for name in names:
            if name in features.numeric:
                columns.append(cell_fingerprints(features.as_numbers([name])[:, 0]))
                continue
            text = reading.labelled.labels if name == reading.label else cells.categories(name)
            columns.append(cell_fingerprints(text))
            # One stray word must not change the fingerprints of a column's numbers or dates.
            with suppress(InputError):
                values = cells.parse(name).values.to_numpy()
                columns[-1] = np.where(np.isnan(values), columns[-1], cell_fingerprints(values))
        return row_fingerprints(columns, seed)

    def _cells(self, rows: Ints | None = None, warn: Callable[[str], None] | None = None) -> Cells:
        columns, sheet = self.columns.series, self.sheet
        if rows is not None and len(rows) < len(self):
            columns = {name: column[rows] for name, column in columns.items()}

        def place(row: int) -> str:
            return sheet.place(row if rows is None else int(rows[row]))

        return Cells(columns, self._options, self.name, place, sheet.separator, warn or self._warn)

    def _labels(self, name: str) -> Coded:
        cells = self._cells()
        text = cells.text(name, keep_na=name in self.columns.categorical)
        # 1, 1.0 and 1,0 are one class, whichever way a site's export spells it.
        text = text.str.replace(r"^(-?\d+)(\.0*|,00?)$", "${1}")
        if self.sheet.separator == ";" and text.drop_nulls().str.contains(r"^-?\d+(,\d+)?$").all():
            text = text.str.replace(",", ".")
        labels = coded(text)
        if not labels.levels:
            raise InputError(f"{self.name}: column {name!r} is empty. Check --label.")
        if len(labels.levels) > MAX_CLASSES:
            raise InputError(
                f"{self.name}: column {name!r} has {len(labels.levels):,} values, and the limit "
                f"is {MAX_CLASSES:,}. Choose a --label that holds classes, not measurements."
            )
        if len(labels.levels) > 50 and text.cast(pl.Float64, strict=False).count() == text.count():
            self._warn(
                f"{self.name}: {name!r} holds {len(labels.levels)} different numbers, and each "
                "is a class. If it is a measurement, cut it into a few classes first."
            )
        last = int(labels.codes[-1])
        if (
            last != MISSING_CODE
            and labels.counts()[last] == 1
            and len(self) > 25 * len(labels.levels)
        ):
            self._warn(
                f"{self.name}: only the last row has the class {labels.levels[last]!r}. If it "
                "is a total, or was cut short, remove it."
            )
        return labels

    def _one_row_each(self, ids: Fingerprints, order: Fingerprints) -> Ints:
        """A random row for each id, and the same one however the file is sorted."""
        known = np.flatnonzero(ids)
        if not len(known):
            raise InputError(f"{self.name}: no row has an id. Check --id-column.")
        # Mixed with the id, so that people with the same rows do not all choose alike.
        ranked = known[np.argsort((order ^ ids)[known], kind="stable")]
        return np.sort(ranked[np.unique(ids[ranked], return_index=True)[1]])


def _assemble(columns: Mapping[str, Floats | Coded], height: int) -> Features:
    numbers = {name: c for name, c in columns.items() if not isinstance(c, Coded)}
    matrix = np.empty((height, len(numbers)))
    for i, values in enumerate(numbers.values()):
        matrix[:, i] = values
    texts = {name: c for name, c in columns.items() if isinstance(c, Coded)}
    return Features(tuple(numbers), matrix, texts)
