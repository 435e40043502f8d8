"""Training rows as a learner sees them when they may not leave their sites: as noisy totals."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from collab_core.data.rows import Floats, Rows
from collab_core.data.site_input import with_site
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.statistic import Statistic
from collab_core.protocol.statistics.summing import Summer
from collab_core.protocol.sums import ALL_ROWS, Fold
from collab_core.run.privacy import Party
from collab_core.run.state import RunState

# For each column, about how many rows' chance weighs as much in a fit as noise of variance 1. A
# higher value trusts small, noisy sites less.
_ROWS_A_VARIANCE = 50


@dataclass(frozen=True, eq=False)
class Total:
    """A statistic's cells in their own unit, their noise's standard deviation, and the rows."""

    values: Floats
    noise: float
    rows: float


class Totals:
    """Sums over some sites' training rows. Rows that were released are summed here, alike.

    A total is weighted: where a party's noise outweighs the chance in its rows, they count less.
    """

    def __init__(
        self, run: RunState, released: Mapping[str, Rows], summed: Mapping[str, range]
    ) -> None:
        self._run, self._summed = run, summed
        self._summers = {s: Summer(with_site(rows, s).__getitem__) for s, rows in released.items()}
        self.sizes = {s: len(summed.get(s) or released[s]) for s in sorted([*summed, *released])}
        self._parties = run.privacy.parties(summed, run.helpers)
        columns = max(len(site.columns) for site in run.sites.values())
        trust = [
            1 / (1 + _ROWS_A_VARIANCE * columns * party.variance / self._rows_of(party))
            for party in self._parties
        ]
        self._weights = np.array(trust) / (1 if released else max(trust))
        self._portion, self._fold = 1.0, ALL_ROWS

    def within(self, portion: float) -> Self:
        """The same rows, with that portion of what these may spend."""
        smaller = copy(self)
        smaller._portion *= portion
        return smaller

    def among(self, fold: Fold) -> Self:
        fewer = copy(self)
        fewer._fold = fold
        return fewer

    @property
    def rows(self) -> float:
        """That a total is over, by their weights."""
        own = sum(map(self._rows_at, self._summers))
        summed = (sum(map(self._rows_at, party.sites)) for party in self._parties)
        return own + float(self._weights @ list(summed))

    @property
    def noise(self) -> float:
        """In a total of sensitivity 1 that spends all that these may. 0 if the sums are exact."""
        variances = [party.variance for party in self._parties]
        return math.sqrt(self._weights**2 @ variances / self._portion)

    @property
    def are_at_hand(self) -> bool:
        """Whether all the rows were released, so that a total takes no round trip."""
        return not self._summed

    @property
    def noisy_share(self) -> float:
        """Of its rows, those that come with noise."""
        noisy = (sum(map(self._rows_at, p.sites)) * bool(p.variance) for p in self._parties)
        return float(self._weights @ list(noisy)) / self.rows

    @property
    def most_queries(self) -> float:
        """Of equal cost, before the sites' least charge would overdraw the run's allowance."""
        least = max(map(self._run.privacy.least_portion, self._summed), default=0)
        return self._portion / least if least else math.inf

    def total(self, statistic: Statistic, portion: float = 1.0) -> Steps[Total]:
        cells = yield from self._run.ask(
            dict.fromkeys(self._parties, statistic),
            self._summed,
            self._portion * portion,
            self._fold,
        )
        values = sum((self._local(site, statistic) for site in self._summers), np.zeros(1))
        for party, weight in zip(self._parties, self._weights, strict=True):
            values = values + weight * cells[party]
        noise = self.noise * statistic.sensitivity / math.sqrt(portion)
        return Total(statistic.values(values), noise * statistic.unit, self.rows)

    def each(
        self, statistics: Statistic | Mapping[str, Statistic], portion: float = 1.0
    ) -> Steps[dict[str, Total]]:
        """Each site's own sum, which has all of its own noise."""
        if isinstance(statistics, Statistic):
            statistics = dict.fromkeys(self.sizes, statistics)
        portion, totals = self._portion * portion, {}
        alone = {site: self._run.privacy.alone(site) for site in statistics if site in self._summed}
        asked = {party: statistics[site] for site, party in alone.items()}
        cells = yield from self._run.ask(asked, self._summed, portion, self._fold)
        for site, statistic in statistics.items():
            party = alone.get(site)
            values = cells[party] if party else self._local(site, statistic)
            noise = party.scale(statistic.sensitivity, portion) if party else 0
            totals[site] = Total(
                statistic.values(values), noise * statistic.unit, self._rows_at(site)
            )
        return totals

    def _local(self, site: str, statistic: Statistic) -> Floats:
        places = np.flatnonzero(self._fold.of(self.sizes[site], self._run.sites[site].block, site))
        return self._summers[site].sum(statistic, places).astype(float)

    def _rows_at(self, site: str) -> int:
        return self._run.rows_in(site, range(self.sizes.get(site, 0)), self._fold)

    def _rows_of(self, party: Party) -> int:
        return sum(self.sizes.get(site, 0) for site in party.sites)
