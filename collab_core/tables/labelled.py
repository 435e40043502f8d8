"""From a user's table to the labelled rows that a site serves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold, name_digest
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.layout import FEWEST_ROWS, Layout, common_levels
from collab_core.data.rows import (
    MISSING_CODE,
    Bools,
    Coded,
    Features,
    Fingerprints,
    Floats,
    Ints,
    Rows,
)
from collab_core.data.traits import Caveat, SiteTable, Traits
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.cells.parsing import Parser
from collab_core.tables.codebook.breaches import Breaches
from collab_core.tables.fixed import by_codebook, fixed_columns, kept_back, require_as_fixed
from collab_core.tables.labels import read_labels
from collab_core.tables.people import guards
from collab_core.tables.people.fingerprints import (
    cell_fingerprints,
    id_fingerprints,
    row_fingerprints,
)
from collab_core.tables.people.people import find_people, one_row_each, without_placeholders
from collab_core.tables.reader import Table
from collab_core.tables.sources.decoding import PLAIN_ENCODING
from collab_core.tables.typed import TypedColumns

_Columns: TypeAlias = dict[str, Floats | Coded]
_RARE_SHARE = 0.02
SET_ASIDE = {
    Caveat.CAPTION: "describe the columns",
    Caveat.NO_LABEL: "have no label",
    Caveat.MARKED_LABEL: "have a --missing marker as their label",
    Caveat.NO_ID: "have no id",
    Caveat.REPEATED_ID: "repeat an id",
    Caveat.GUESSED_ID: "repeat what looks like a person's id",
}


@dataclass(frozen=True)
class Reading:
    """A table's labelled rows, and how they were read."""

    labelled: Rows
    label: str
    traits: Traits
    kept: Ints  # each labelled row's place in the table
    unused: Mapping[str, str]  # why each column that is neither feature nor label is not
    caveats: Mapping[Caveat, Ints]  # the places of the rows that each is about
    id_column: str | None
    ids: Fingerprints  # of each labelled row's person, or 0
    chosen: Ints  # the labelled rows that are used: one a person
    stated_classes: tuple[str, ...] = ()  # by a codebook
    fixed: FixedReading | None = None  # that it went by

    @property
    def rows(self) -> Rows:
        return self.labelled if len(self.chosen) == len(self.kept) else self.labelled[self.chosen]

    def as_site(self) -> SiteTable:
        return SiteTable(self.rows, self.label, self.traits, self.stated_classes)


def labelled(
    table: Table,
    label: str | None,
    site_column: str | None = None,
    seed: int = 0,
    *,
    private: bool = False,
    fixed: FixedReading | None = None,
    on_demand: bool = False,
) -> Reading:
    """`label` may be left to the codebook. `seed` chooses among a person's rows.

    A `private` reading goes by the codebook alone if that states enough, or else by what is
    `fixed`. With labels `on_demand`, the rows that have none are kept.
    """
    return _Reader(table, label, site_column, seed, on_demand).read(private, fixed)


def to_fix(table: Table, reading: Reading, fewest: int) -> FixedReading:
    """What a reading judged from the cells, with a layout of what at least so many rows show."""
    encoding = table.sheet.encoding
    encoding = "utf-8" if encoding == PLAIN_ENCODING else encoding
    withheld, captions = (
        sorted(reading.traits.withheld),
        len(reading.caveats.get(Caveat.CAPTION, ())),
    )
    if reading.fixed:
        return replace(
            reading.fixed,
            encoding=reading.fixed.encoding or encoding,
            withheld=withheld if reading.fixed.withheld is None else reading.fixed.withheld,
            captions=captions,
        )
    rows, by_owner = reading.rows, table.columns.excluded(reading.label, None)
    is_guessed = Caveat.ID_OVERRULED not in reading.caveats and not _stated_id(table)
    return FixedReading(
        reading.label,
        rows.features.kinds(),
        reading.traits.formats,
        Layout.of(rows, reading.traits, fewest),
        reading.stated_classes or sorted(common_levels(rows.labels, fewest)),
        table.codebook.digest,
        encoding=encoding,
        na_missing=sorted(reading.traits.na_missing),
        kept_back={name: why for name, why in reading.unused.items() if name not in by_owner},
        guessed_id=reading.id_column if is_guessed else None,
        fewest=fewest,
        withheld=withheld,
        captions=captions,
    )


def _stated_id(table: Table) -> str | None:
    return table.options.id_column or table.codebook.id


def by_site(
    table: Table, label: str | None, site_column: str, seed: int = 0, *, private: bool = False
) -> dict[str, SiteTable]:
    sites = table.sites(site_column)
    reading = labelled(table, label, site_column, seed, private=private)
    codes, rows = sites.codes[reading.kept[reading.chosen]], reading.rows
    counts = {caveat: sites[places].counts() for caveat, places in reading.caveats.items()}
    order = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes[order], np.arange(len(sites.levels) + 1))
    tables = {}
    for i, site in enumerate(sites.levels):
        its_rows = rows[order[starts[i] : starts[i + 1]]]
        caveats = {str(caveat): int(n[i]) for caveat, n in counts.items() if n[i]}
        drafted = {c: 0 for c in reading.traits.caveats if c == Caveat.DRAFTED}
        traits = replace(reading.traits, caveats=caveats | drafted)
        tables[site] = SiteTable(its_rows, reading.label, traits, reading.stated_classes)
    if unlabelled := [repr(site) for site, its in tables.items() if not len(its.rows)]:
        raise InputError(
            f"{table.name}: no row of site {listing(unlabelled)} has a label"
            f"{', and a person of its own' if reading.id_column else ''}. "
            "Label its rows, or remove them."
        )
    return tables


@dataclass(frozen=True)
class _Ids:
    """The column that names people."""

    column: str
    guessed: bool = False
    per_site: bool = False


class _Reader:
    """One reading of a table: its labels, then its people, and then its features."""

    def __init__(
        self,
        table: Table,
        label: str | None,
        site_column: str | None,
        seed: int,
        on_demand: bool,
    ) -> None:
        if not (label := label or table.codebook.label):
            raise InputError("--label is missing. Give the name of the column to predict.")
        self._table, self._seed, self._on_demand = table, seed, on_demand
        self._label = table.columns.require(label, "--label")
        self._site_column = site_column and table.columns.require(site_column, "--site-column")
        self._unused = table.columns.excluded(self._label, site_column)
        self._caveats: dict[Caveat, Ints] = {}
        # A draft leaves out what few people have, and each of those may have several rows.
        rare = max(FEWEST_ROWS - 1, _RARE_SHARE * len(table))
        self._breaches = Breaches(rare if table.codebook.drafted else 0)
        self._fixed: FixedReading | None = None
        self._is_private = False

    def read(self, private: bool, fixed: FixedReading | None) -> Reading:
        table, self._is_private = self._table, private
        table.columns.require_codebooks()
        if private and (stated := by_codebook(table, self._label, self._unused)):
            fixed = stated.with_guesses_of(fixed) if fixed else stated
        if fixed:
            require_as_fixed(table, self._label, fixed, self._unused)
            self._fixed, self._breaches = fixed, Breaches(math.inf)
        kept, labels = self._labelled_rows()
        cells = table.cells(kept)
        sites = table.sites(self._site_column)[kept] if self._site_column else None
        people = self._stated_ids() or self._guessed_ids(cells, sites, kept)
        columns, traits = self._as_fixed(cells, fixed) if fixed else self._typed(cells)
        if not columns:
            raise InputError(f"{table.name} has no column to learn from. Add feature columns.")
        rows = Rows(Features.from_columns(columns, len(kept)), labels)
        ids, chosen = np.zeros(len(kept), dtype=np.uint64), np.arange(len(kept))
        if people:
            ids = self._ids(cells, people, sites)
            chosen = self._choose(people, ids, columns, labels, kept)
        else:
            self._check_repeats(cells, columns, kept)
        for caveat in (Caveat.NO_LABEL, Caveat.NO_ID, Caveat.REPEATED_ID):
            if caveat in self._caveats:
                count = len(self._caveats[caveat])
                table.warn(f"{table.name}: {count:,} row(s) {SET_ASIDE[caveat]} and are set aside.")
        markers = [m for m in table.markers.own if m.column is None or m.column in columns]
        counts = {str(caveat): len(places) for caveat, places in self._caveats.items()}
        if private and table.codebook.drafted:
            counts[Caveat.DRAFTED] = 0
        traits = replace(
            traits,
            withheld=self._withheld(),
            missing=frozenset(
                str(m) for m in markers if m.column or not self._is_for_absent(m.text)
            ),
            codebook=table.codebook.digest,
            by_person=people is not None,
            caveats=counts,
        )
        id_column = people.column if people else None
        classes = tuple(table.stated(self._label).categories)
        return Reading(
            rows,
            self._label,
            traits,
            kept,
            self._unused,
            self._caveats,
            id_column,
            ids,
            chosen,
            classes,
            fixed,
        )

    def _as_fixed(self, cells: Cells, fixed: FixedReading) -> tuple[_Columns, Traits]:
        self._unused |= kept_back(self._table, fixed, self._unused)
        formats = {name: its for name, its in fixed.formats.items() if name not in self._unused}
        traits = Traits(formats, frozenset(formats.keys() & set(fixed.na_missing)))
        return fixed_columns(self._table, cells, fixed, formats), traits

    def _withheld(self) -> frozenset[str]:
        """One cell can make a column, as a key in one JSON record does. So that is fixed too."""
        if self._fixed is None or self._fixed.withheld is None:
            return frozenset(map(name_digest, self._unused))
        known = {*self._fixed.kinds, *self._table.codebook.formats}  # and so may be told
        left_out = set(map(name_digest, known & self._unused.keys()))
        return frozenset(self._fixed.withheld) - set(map(name_digest, known)) | left_out

    def _is_for_absent(self, marker: str) -> bool:
        return marker.partition("=")[0] in self._table.codebook.formats

    def _note(self, caveat: Caveat, places: Ints, marked: Bools | None = None) -> None:
        if len(about := places if marked is None else places[marked]):
            self._caveats[caveat] = about

    def _labelled_rows(self) -> tuple[Ints, Coded]:
        table, name = self._table, self._label
        fixed = self._fixed.captions if self._fixed else None
        if captions := table.captions if fixed is None else min(fixed, len(table)):
            self._note(Caveat.CAPTION, np.arange(captions))
            table.warn(
                f"{table.name}: {captions} row(s) from {table.sheet.place(0)} on describe the "
                "columns, and are skipped. If they are data, correct their cells."
            )
        places = np.arange(captions, len(table))
        keep_na = name in table.columns.categorical
        labels = read_labels(
            table.cells(places),
            name,
            table.stated(name),
            self._breaches,
            keep_na=keep_na,
            on_demand=self._on_demand,
        )
        if self._on_demand:
            return places, labels.classes
        if not labels.classes.levels:
            self._breaches.require_none(table.name)
            raise InputError(
                f"{table.name}: column {name!r} is empty. Check --label. A node can ask for "
                "labels, with --worklist."
            )
        for caveat, marked in labels.caveats.items():
            self._note(caveat, places, marked)
        has_label = labels.classes.codes != MISSING_CODE
        return places[has_label], labels.classes[has_label]

    def _typed(self, cells: Cells) -> tuple[_Columns, Traits]:
        table = self._table
        typed = TypedColumns(cells, Parser(cells, table.stated), table.columns, self._breaches)
        for name in cells.columns:
            if name != self._label and name not in self._unused:
                typed.add(name)
        self._breaches.require_none(table.name)
        self._unused |= typed.kept_back
        stated = table.codebook.formats
        if stated and (unlisted := [repr(name) for name in typed.used if name not in stated]):
            table.warn(
                f"{table.name}: the codebook does not list {listing(unlisted)}. Such a column is "
                "used, and read by its cells. List it, or leave it out with --drop."
            )
        return typed.used, Traits(typed.formats(), frozenset(typed.na_missing))

    def _stated_ids(self) -> _Ids | None:
        table = self._table
        if not (name := _stated_id(table)):
            if self._on_demand:
                raise InputError("A worklist names rows by their ids. Add --id-column.")
            return None
        if table.options.independent_rows:
            raise InputError(
                f"--independent-rows uses every row, but {name!r} is named as the id of people. "
                "Leave out one of the two."
            )
        return _Ids(table.columns.require(name, "--id-column"))

    def _guessed_ids(self, cells: Cells, sites: Coded | None, kept: Ints) -> _Ids | None:
        table, fixed = self._table, self._fixed
        if fixed and fixed.guessed_id and not table.options.independent_rows:
            return _Ids(table.columns.require(fixed.guessed_id, "--id-column"), guessed=True)
        candidates = [
            name
            for name in cells.readable
            if name not in (self._label, self._site_column) and not table.stated(name).content
        ]
        if fixed and table.options.independent_rows:  # whether it mattered would tell of the cells
            self._note(Caveat.ID_OVERRULED, kept)
            return None
        people = find_people(cells, candidates, self._label, sites.codes if sites else None)
        if people is None:
            return None
        name, overruled = people.columns[0], table.options.independent_rows
        if fixed:
            raise InputError(
                f"{table.name}: column {name!r} looks like the id of people who have several "
                "rows, and a site with noise must know whom it protects. "
                f"Add --id-column {name!r}, or --independent-rows."
            )
        if people.by_name or not overruled:
            for column in set(people.columns) - table.columns.included:
                self._unused.setdefault(column, "looks like a person's id")
        if overruled:
            self._note(Caveat.ID_OVERRULED, kept)
            return None
        return _Ids(name, guessed=True, per_site=people.per_site)

    def _ids(self, cells: Cells, people: _Ids, sites: Coded | None) -> Fingerprints:
        text = cells.text(people.column)
        if people.guessed:
            # Under noise, a person with very many rows must not pass for as many people.
            text = without_placeholders(text, outsized=not self._is_private)
        if sites and people.per_site:
            text = pl.Series(sites.codes + 1).cast(pl.String) + " " + text
        ids = id_fingerprints(coded(text), self._seed)
        if not ids.any():
            raise InputError(f"{cells.source}: no row has an id. Check --id-column.")
        return ids

    def _choose(
        self, people: _Ids, ids: Fingerprints, used: _Columns, labels: Coded, kept: Ints
    ) -> Ints:
        columns = [*(used[name] for name in sorted(used, key=fold)), labels]
        values = row_fingerprints([*map(cell_fingerprints, columns)], self._seed)
        chosen, unknown = one_row_each(ids, values, self._seed), ids == 0
        further = ~unknown & ~np.isin(np.arange(len(ids)), chosen)
        if not people.guessed:
            self._note(Caveat.NO_ID, kept, unknown)
            self._note(Caveat.REPEATED_ID, kept, further)
            return chosen
        self._note(Caveat.GUESSED_ID, kept, further)
        home = ", and it is kept back" if people.column in self._unused else ""
        self._table.warn(
            f"{self._table.name}: column {people.column!r} looks like the id of people who have "
            f"several rows{home}. One row a person is used, and {further.sum():,} are set aside. "
            "If the rows are independent, add --independent-rows."
        )
        # Nobody said that every person has an id, so a row without one is a person too.
        return np.flatnonzero(~further)

    def _check_repeats(self, cells: Cells, used: _Columns, kept: Ints) -> None:
        names = filter(None, [*used, self._label, self._site_column])
        if (repeats := guards.many_repeats([cells.columns[name] for name in names])) is not None:
            self._note(Caveat.REPEATED_ROWS, kept, repeats)
            cells.warn(
                f"{cells.source}: {repeats.sum():,} of {len(kept):,} rows repeat another. If they "
                "are copies, remove them or set --id-column: the certificate holds only for "
                "independent rows."
            )
