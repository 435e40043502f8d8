"""Where each numeric column's values lie at each site, from what left anyway."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_low

import numpy as np

from collab_core.data.moments import Moment
from collab_core.data.rows import Features
from collab_core.protocol.description import Description

FEWEST_CELLS = 10  # a mean of fewer says little of a site, and too much of its rows
_ENOUGH_ROWS = 5_000
_LEAST_RATIO = 1.8  # under kilograms to pounds, the closest of the usual pairs of units
_VAST_RATIO = 8  # needs no other evidence
_APART = 1.5  # the gap between two means, in the sum of their spreads
_SPREADS_A_RANGE = 4.5  # in a layout; a higher value finds more units, and more false ones
_SAME_SHAPE = 1.7  # how far the ratio of the spreads may be from that of the means


class Spreads:
    """Each site's moments, by column: of its released rows, or of a total that it was part of."""

    def __init__(self, sites: Mapping[str, Description]) -> None:
        self._sites = sites
        self._together: dict[str, Mapping[str, Moment]] = {}
        self._moments: dict[str, dict[str, Moment]] = {}
        self._rows: dict[str, int] = {}
        self._gaps: defaultdict[str, Counter[str]] = defaultdict(Counter)  # in released rows
        self._gaps_together: dict[str, Mapping[str, float]] = {}

    def add_rows(self, site: str, features: Features) -> None:
        features = features[: max(0, _ENOUGH_ROWS - self._rows.get(site, 0))]
        self._rows[site] = self._rows.get(site, 0) + len(features)
        moments, numbers = self._moments.setdefault(site, {}), features.numbers
        counts, totals = (~np.isnan(numbers)).sum(axis=0), np.nansum(numbers, axis=0)
        self._gaps[site].update(dict(zip(features.numeric, len(features) - counts, strict=True)))
        self._gaps[site].update(
            {n: len(c) - c.counts().sum() for n, c in features.categorical.items()}
        )
        squares = np.nansum((numbers - totals / counts.clip(1)) ** 2, axis=0)
        for name, *sums in zip(features.numeric, counts, totals, squares, strict=True):
            moments[name] = moments.get(name, Moment()) + Moment(*(x.item() for x in sums))

    def add_total(
        self, sites: Sequence[str], moments: Mapping[str, Moment], gaps: Mapping[str, float]
    ) -> None:
        """No site's own part of a total is known, so each stands for an even share of it."""
        shares = {n: Moment.of(m.count // len(sites), m.mean, m.spread) for n, m in moments.items()}
        self._together |= dict.fromkeys(sites, shares)
        self._gaps_together |= dict.fromkeys(sites, gaps)

    def gaps_at(self, site: str) -> Mapping[str, float]:
        """Each column's share of them."""
        if (rows := self._rows.get(site, 0)) >= FEWEST_CELLS:
            return {name: int(gaps) / rows for name, gaps in self._gaps[site].items()}
        return self._gaps_together.get(site, {})

    def at(self, site: str) -> dict[str, Moment]:
        moments = self._moments.get(site) or self._together.get(site, {})
        return {name: moment for name, moment in moments.items() if moment.count >= FEWEST_CELLS}

    def other_units(self) -> Iterator[tuple[str, str, str, float]]:
        """A column, a typical site, a site where it is on another scale, and by what factor."""
        sites = {site: self._own(site) for site in self._sites}
        for column in sorted({name for moments in sites.values() for name in moments}):
            found = {s: m[column] for s, m in sites.items() if column in m and m[column].mean > 0}
            if len(found) < 2:
                continue
            _, typical = median_low((moment.mean, site) for site, moment in found.items())
            for site in (site for site in found if is_rescaled(found[site], found[typical])):
                yield column, typical, site, found[site].mean / found[typical].mean

    def _own(self, site: str) -> dict[str, Moment]:
        """Where no row has left, its layout's ranges stand in."""
        if site in self._moments:
            return self.at(site)
        described = self._sites[site]
        return {
            name: Moment.of(described.capacity, (low + high) / 2, (high - low) / _SPREADS_A_RANGE)
            for name, (low, high) in described.layout.ranges.items()
            if not described.traits.format(name).range
        }


def is_rescaled(one: Moment, other: Moment) -> bool:
    """Another unit multiplies the mean and the spread alike."""
    low, high = sorted((one, other), key=lambda moment: moment.mean)
    ratio = high.mean / low.mean
    if ratio < _LEAST_RATIO or not (low.spread and high.spread):
        return False
    shape = abs(math.log(high.spread / low.spread / ratio))
    if ratio >= _VAST_RATIO:
        # A skewed column's mean is unsteady, so the ratio must be far beyond its own noise.
        noise = math.hypot(*(m.spread / m.mean / math.sqrt(m.count) for m in (low, high)))
        return shape < 2 * math.log(_SAME_SHAPE) and math.log(ratio) > 6 * noise
    is_apart = high.mean - low.mean > _APART * (low.spread + high.spread)
    return is_apart and shape < math.log(_SAME_SHAPE)
