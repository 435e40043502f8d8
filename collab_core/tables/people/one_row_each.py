"""Choosing the rows that a site serves, so that no person has two.

People are known by an id that the owner names, or by a column that looks like one. With neither,
exact copies are set aside, and a table whose rows look like people's visits is refused.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.formats import Content
from collab_core.data.rows import Bools, Coded, Fingerprints, Floats
from collab_core.data.traits import Caveat, Traits
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.people.copies import SELDOM, Equals, find_repeats
from collab_core.tables.people.fingerprints import (
    cell_fingerprints,
    id_fingerprints,
    row_fingerprints,
)
from collab_core.tables.people.people import find_people, random_row_each, without_placeholders
from collab_core.tables.people.visits import columns_of_one_person
from collab_core.tables.reader import Table

_REMEDY = (
    "Name the column of people's ids with --id-column, or export one row a person. If the rows "
    "really are independent, add --independent-rows."
)


@dataclass(frozen=True)
class Chosen:
    """For each labelled row: its person's id or 0, and whether it is served."""

    ids: Fingerprints
    is_served: Bools
    copies_are_one: bool = False


def stated_id(table: Table) -> str | None:
    return table.options.id_column or table.codebook.id


class Chooser:
    """One reading's people. `find_ids` comes before the features are read, and `choose` after."""

    def __init__(
        self, table: Table, cells: Cells, sites: Coded | None, fixed: FixedReading | None, seed: int
    ) -> None:
        self.id_column: str | None = None
        self.kept_back: dict[str, str] = {}
        self.caveats: dict[Caveat, Bools | bool] = {}  # the rows that each is about, or all
        self._table, self._cells, self._sites = table, cells, sites
        self._fixed, self._seed = fixed, seed
        self._is_guessed = self._is_per_site = False

    def find_ids(self, label: str, site_column: str | None) -> None:
        table, fixed = self._table, self._fixed
        overruled = table.options.independent_rows
        if name := stated_id(table):
            if overruled:
                raise InputError(
                    f"--independent-rows uses every row, but {name!r} is named as the id of "
                    "people. Leave out one of the two."
                )
            self.id_column = table.columns.require(name, "--id-column")
        elif fixed and overruled:  # whether it mattered would tell of the cells
            self.caveats[Caveat.ID_OVERRULED] = True
        elif fixed and fixed.guessed_id:
            self.id_column = table.columns.require(fixed.guessed_id, "--id-column")
            self._is_guessed = True
        else:
            self._guess_ids(label, site_column)

    def choose(
        self, columns: Mapping[str, Floats | Coded], labels: Coded, traits: Traits, *, private: bool
    ) -> Chosen:
        if self.id_column is None:
            return self._without_ids(columns, labels, traits)
        ids = self._ids(self.id_column, private=private)
        in_order = [*(columns[name] for name in sorted(columns, key=fold)), labels]
        values = row_fingerprints([*map(cell_fingerprints, in_order)], self._seed)
        is_chosen = np.isin(np.arange(len(ids)), random_row_each(ids, values, self._seed))
        further = (ids != 0) & ~is_chosen
        if not self._is_guessed:
            self.caveats |= {Caveat.NO_ID: ids == 0, Caveat.REPEATED_ID: further}
            return Chosen(ids, is_chosen)
        self.caveats[Caveat.GUESSED_ID] = further
        home = "" if self.id_column in columns else ", and it is kept back"
        self._table.warn(
            f"{self._table.name}: column {self.id_column!r} looks like the id of people who have "
            f"several rows{home}. One row a person is used, and {further.sum():,} are set aside. "
            "If the rows are independent, add --independent-rows."
        )
        # Nobody said that every person has an id, so a row without one is a person too.
        return Chosen(ids, ~further)

    def _guess_ids(self, label: str, site_column: str | None) -> None:
        table, cells = self._table, self._cells
        candidates = [
            name
            for name in cells.readable
            if name not in (label, site_column) and not table.stated(name).content
        ]
        people = find_people(cells, candidates, label, self._sites.codes if self._sites else None)
        if people is None:
            return
        name, overruled = people.columns[0], table.options.independent_rows
        if self._fixed:
            raise InputError(
                f"{table.name}: column {name!r} looks like the id of people who have several "
                "rows, and a site with noise must know whom it protects. "
                f"Add --id-column {name!r}, or --independent-rows."
            )
        if people.by_name or not overruled:
            unwanted = set(people.columns) - table.columns.included
            self.kept_back = dict.fromkeys(unwanted, "looks like a person's id")
        if overruled:
            self.caveats[Caveat.ID_OVERRULED] = True
        else:
            self.id_column, self._is_guessed, self._is_per_site = name, True, people.per_site

    def _ids(self, name: str, *, private: bool) -> Fingerprints:
        text = self._cells.text(name)
        if self._is_guessed:
            # Under noise, a person with very many rows must not pass for as many people.
            text = without_placeholders(text, outsized=not private)
        if self._sites and self._is_per_site:
            text = pl.Series(self._sites.codes + 1).cast(pl.String) + " " + text
        ids = id_fingerprints(coded(text), self._seed)
        if not ids.any():
            raise InputError(f"{self._cells.source}: no row has an id. Check --id-column.")
        return ids

    def _without_ids(
        self, columns: Mapping[str, Floats | Coded], labels: Coded, traits: Traits
    ) -> Chosen:
        table, nobody = self._table, np.zeros(len(labels), dtype=np.uint64)
        sites = self._sites.codes if self._sites else np.zeros(len(labels), dtype=np.int64)
        prints = {name: cell_fingerprints(columns[name]) for name in sorted(columns, key=fold)}
        found = find_repeats([*prints.values(), cell_fingerprints(labels), sites.astype(np.uint32)])
        copies_are_one = self._copies_are_one(found.equals, found.repeated)
        is_served = ~(found.repeated & copies_are_one)
        of_one_person = columns_of_one_person(
            {name: column[is_served] for name, column in columns.items()},
            {name: cells[is_served] for name, cells in prints.items()},
            labels[is_served],
            sites[is_served],
            dates=[name for name in columns if traits.format(name).content is Content.DATE],
        )
        is_unsure = found.equals is Equals.UNKNOWN
        if table.options.independent_rows:
            if is_unsure or of_one_person or not is_served.all():
                self.caveats[Caveat.ID_OVERRULED] = True
            return Chosen(nobody, np.ones(len(labels), dtype=bool))
        if is_unsure:
            raise InputError(
                f"{table.name}: {found.repeated.sum():,} of {len(labels):,} rows repeat another, "
                "far more than chance explains, and its columns are too few to tell copies from "
                f"strangers. A test needs rows that the model has not seen. {_REMEDY}"
            )
        if of_one_person:
            raise InputError(
                f"{table.name}: the columns {listing(map(repr, of_one_person), 12)} repeat "
                "together, as one person's would over several visits. A test needs people that "
                f"the model has not seen. {_REMEDY}"
            )
        self.caveats[Caveat.COPIES] = ~is_served
        return Chosen(nobody, is_served, copies_are_one)

    def _copies_are_one(self, equals: Equals, repeated: Bools) -> bool:
        """Under noise this is fixed, so that no cell can decide whether other rows are served."""
        judged, fixed = equals is Equals.ONE_PERSON, self._fixed and self._fixed.copies_are_one
        if fixed is None:
            return judged
        is_common = repeated.mean() > 2 * SELDOM and not self._table.options.independent_rows
        if judged != fixed and is_common and equals is not Equals.UNKNOWN:
            raise InputError(
                f"{self._table.name}: {repeated.sum():,} rows repeat another, and they now look "
                f"like {'copies' if judged else 'strangers'}, unlike when the layout was fixed. "
                "Check the export. If it is right, add --renew-layout once."
            )
        return bool(fixed)
