"""A site's list of its rows: for each, its place in the shuffle, its cohort and its day.

A row keeps its number for good, so a new export changes no earlier entry of the ledger. Nothing
here depends on a cell, apart from a row's day and whether it has a label.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from collab_core.data.rows import Bools, Floats, Ints

NOT_YET = 2**31 - 1  # the cohort of a row that has never had a label
_NO_TIME = "1970-01-01T00:00:00+00:00"


@dataclass(frozen=True, eq=False)
class Roll:
    """Each array has an entry for every row that the site has ever had."""

    # Random numbers from 0 to 1. In their order, the rows of any cohorts or days are shuffled.
    keys: Floats
    arrivals: Ints  # the export that brought the row
    cohorts: Ints  # the export from which runs could use it, since it had or could get a label
    is_served: Bools
    has_label: Bools  # in the table itself
    times: Sequence[str]  # when each export was taken up
    days: Ints | None = None
    reserve: float = 0.0  # the share of the keys, from the top, that only a sign-off may touch
    on_demand: bool = False

    @classmethod
    def of_one_export(cls, has_label: Bools, days: Ints | None) -> Self:
        """For rows that are shuffled already."""
        size = len(has_label)
        keys, first = np.arange(size) / size, np.zeros(size, dtype=np.int32)
        cohorts = np.where(has_label, first, NOT_YET)
        return cls(keys, first, cohorts, np.ones(size, dtype=bool), has_label, [_NO_TIME], days)

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def is_usable(self) -> Bools:
        return self.is_served & (self.has_label | self.on_demand)

    @cached_property
    def is_open(self) -> Bools:
        """Which rows are outside the reserve."""
        return self.keys < 1 - self.reserve

    def shuffled(self, among: Bools) -> Ints:
        return np.asarray(self._order[among[self._order]])

    def from_day(self, day: int | None) -> Bools:
        if day is None:
            return np.ones(len(self), dtype=bool)
        return np.zeros(len(self), dtype=bool) if self.days is None else self.days >= day

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.keys, kind="stable")
