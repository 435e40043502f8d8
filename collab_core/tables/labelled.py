"""From a user's table to the labelled rows that a site serves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import name_digest
from collab_core.data.fixed_reading import AmountColumn, FixedReading
from collab_core.data.formats import ColumnFormat, Content
from collab_core.data.layout import Layout, common_levels, usual_range
from collab_core.data.rows import (
    MISSING_CODE,
    Bools,
    Coded,
    Features,
    Fingerprints,
    Floats,
    Ints,
    Rows,
    amounts_of,
)
from collab_core.data.traits import Caveat, SiteTable, Traits
from collab_core.tables.amounts import amount_column, read_numbers, with_follow_up
from collab_core.tables.cells.cells import Cells
from collab_core.tables.cells.parsing import Parser
from collab_core.tables.codebook.breaches import Breaches, rare_in
from collab_core.tables.dated import days_of, time_column
from collab_core.tables.fixed import by_codebook, fixed_columns, kept_back, require_as_fixed
from collab_core.tables.labels import Labels, read_labels
from collab_core.tables.leaks import copies_the_label
from collab_core.tables.people.one_row_each import Chooser, stated_id
from collab_core.tables.reader import Table
from collab_core.tables.sources.decoding import PLAIN_ENCODING
from collab_core.tables.typed import TypedColumns

_Columns: TypeAlias = dict[str, Floats | Coded]
SET_ASIDE = {
    Caveat.CAPTION: "describe the columns",
    Caveat.NO_LABEL: "have no label",
    Caveat.MARKED_LABEL: "have a --missing marker as their label",
    Caveat.NO_DAY: "have no date",
    Caveat.NO_ID: "have no id",
    Caveat.REPEATED_ID: "repeat an id",
    Caveat.COPIES: "are exact copies of others",
    Caveat.GUESSED_ID: "repeat what looks like a person's id",
}
_ANNOUNCED = Caveat.NO_LABEL, Caveat.NO_DAY, Caveat.NO_ID, Caveat.REPEATED_ID, Caveat.COPIES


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
    copies_are_one: bool = False  # equal rows are taken for one person, and not for strangers
    days: Floats | None = None  # of every row of the table, by the time column
    amounts: AmountColumn | None = None

    @property
    def rows(self) -> Rows:
        return self.labelled if len(self.chosen) == len(self.kept) else self.labelled[self.chosen]

    def as_site(self) -> SiteTable:
        return SiteTable(self.rows, self.label, self.traits, self.stated_classes, self.chosen_days)

    @property
    def chosen_days(self) -> Ints | None:
        return None if self.days is None else self.days[self.kept[self.chosen]].astype(np.int32)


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
            copies_are_one=reading.copies_are_one
            if reading.fixed.copies_are_one is None
            else reading.fixed.copies_are_one,
        )
    rows, by_owner = reading.rows, table.columns.excluded(reading.label, None)
    is_guessed = Caveat.ID_OVERRULED not in reading.caveats and not stated_id(table)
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
        copies_are_one=reading.copies_are_one,
        amounts=reading.amounts and _with_range(reading.amounts, rows.labels, fewest),
    )


def _with_range(column: AmountColumn, labels: Coded, fewest: int) -> AmountColumn:
    ends = column.format.range or usual_range(amounts_of(labels), fewest) or (0.0, 0.0)
    return replace(column, format=replace(column.format, range=ends))


def by_site(
    table: Table,
    label: str | None,
    site_column: str,
    seed: int = 0,
    *,
    private: bool = False,
    on_demand: bool = False,
) -> dict[str, SiteTable]:
    sites = table.sites(site_column)
    reading = labelled(table, label, site_column, seed, private=private, on_demand=on_demand)
    codes, rows, days = sites.codes[reading.kept[reading.chosen]], reading.rows, reading.chosen_days
    counts = {caveat: sites[places].counts() for caveat, places in reading.caveats.items()}
    order = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes[order], np.arange(len(sites.levels) + 1))
    tables = {}
    for i, site in enumerate(sites.levels):
        own = order[starts[i] : starts[i + 1]]
        caveats = {str(caveat): int(n[i]) for caveat, n in counts.items() if n[i]}
        drafted = {c: 0 for c in reading.traits.caveats if c == Caveat.DRAFTED}
        traits = replace(reading.traits, caveats=caveats | drafted)
        its_days = None if days is None else days[own]
        tables[site] = SiteTable(rows[own], reading.label, traits, reading.stated_classes, its_days)
    if unlabelled := [repr(site) for site, its in tables.items() if not len(its.rows)]:
        raise InputError(
            f"{table.name}: no row of site {listing(unlabelled)} has a label"
            f"{', and a person of its own' if reading.id_column else ''}. "
            "Label its rows, or remove them."
        )
    return tables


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
        self._breaches = Breaches(rare_in(len(table)) if table.codebook.drafted else 0)
        self._fixed: FixedReading | None = None
        self._amounts: AmountColumn | None = None

    def read(self, private: bool, fixed: FixedReading | None) -> Reading:
        table = self._table
        table.columns.require_codebooks()
        if private and (stated := by_codebook(table, self._label, self._unused)):
            fixed = stated.with_guesses_of(fixed) if fixed else stated
        if fixed:
            require_as_fixed(table, self._label, fixed, self._unused)
            self._fixed, self._breaches = fixed, Breaches(math.inf)
        kept, labels = self._labelled_rows()
        timing, days = {}, None
        if name := time_column(table):
            days = days_of(table, name, kept)
            self._note(Caveat.NO_DAY, kept, has_none := np.isnan(days[kept]))
            kept, labels = kept[~has_none], labels[~has_none]
            timing = {name: days[kept]}
        cells = table.cells(kept)
        sites = table.sites(self._site_column)[kept] if self._site_column else None
        people = Chooser(table, cells, sites, fixed, self._seed)
        people.find_ids(self._label, self._site_column)
        self._unused = people.kept_back | self._unused
        columns, traits = self._as_fixed(cells, fixed) if fixed else self._typed(cells)
        columns = self._without_leaks(columns, labels, sites)
        if not columns:
            raise InputError(
                f"{table.name} has no column to learn from. Add feature columns, or --include one "
                "that is kept back."
            )
        rows = Rows(Features.from_columns(columns, len(kept)), labels)
        # Rows on different days are no copies, and may be one person's visits.
        dated = {**traits.formats, **dict.fromkeys(timing, ColumnFormat(Content.DATE))}
        chosen = people.choose(
            columns | timing, labels, replace(traits, formats=dated), private=private
        )
        for caveat, marked in people.caveats.items():
            self._note(caveat, kept, np.broadcast_to(marked, len(kept)))
        for caveat in _ANNOUNCED:
            if caveat in self._caveats:
                count = len(self._caveats[caveat])
                table.warn(f"{table.name}: {count:,} row(s) {SET_ASIDE[caveat]} and are set aside.")
        markers = [m for m in table.markers.own if m.column is None or m.column in columns]
        counts = {str(caveat): len(places) for caveat, places in self._caveats.items()}
        if private and table.codebook.drafted:
            counts[Caveat.DRAFTED] = 0
        traits = replace(
            traits,
            formats={name: traits.formats[name] for name in traits.formats if name in columns},
            na_missing=traits.na_missing.intersection(columns),
            withheld=self._withheld(),
            missing=frozenset(
                str(m) for m in markers if m.column or not self._is_for_absent(m.text)
            ),
            codebook=table.codebook.digest,
            by_person=people.id_column is not None,
            caveats=counts,
        )
        classes = tuple(table.stated(self._label).categories)
        return Reading(
            rows,
            self._label,
            traits,
            kept,
            self._unused,
            self._caveats,
            people.id_column,
            chosen.ids,
            np.flatnonzero(chosen.is_served),
            classes,
            fixed,
            chosen.copies_are_one,
            days,
            self._amounts,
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
        labels = self._labels_in(table.cells(places))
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

    def _labels_in(self, cells: Cells) -> Labels:
        table, name = self._table, self._label
        measured, fixed = amount_column(table, name), self._fixed.amounts if self._fixed else None
        if measured == name:
            numbers, self._amounts = read_numbers(table, cells, name, fixed)
            return Labels(numbers, {Caveat.NO_LABEL: numbers.codes == MISSING_CODE})
        keep_na, stated = name in table.columns.categorical, table.stated(name)
        labels = read_labels(
            cells, name, stated, self._breaches, keep_na=keep_na, on_demand=self._on_demand
        )
        if measured is None:
            return labels
        timed, self._amounts = with_follow_up(labels.classes, table, cells, measured, fixed)
        return replace(labels, classes=timed)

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

    def _without_leaks(self, columns: _Columns, labels: Coded, sites: Coded | None) -> _Columns:
        table, codes = self._table, sites.codes if sites else np.zeros(len(labels), dtype=np.int64)
        unchecked = table.columns.included
        leaks = [
            name
            for name, column in columns.items()
            if name not in unchecked and copies_the_label(column, labels, codes)
        ]
        for name in leaks:
            found = f"{table.name}: column {name!r} looks like a copy of the label"
            remedy = f"If it is known at the time of a prediction, add --include {name!r}."
            if self._fixed:  # which columns are used must not depend on today's cells
                raise InputError(f"{found}. Leave it out with --drop {name!r}. {remedy}")
            table.warn(f"{found}, and is kept back. {remedy}")
            self._unused[name] = "looks like a copy of the label"
        return {name: column for name, column in columns.items() if name not in leaks}
