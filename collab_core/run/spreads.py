"""Where each numeric column's values lie at each site, from the rows and sums that left anyway."""

import math
from collections.abc import Iterator, Mapping
from statistics import median_low

import numpy as np

from collab_core.data.rows import Features
from collab_core.protocol.sums.moments import Moment

FEWEST_CELLS = 10  # a mean of fewer says little of a site, and too much of its rows
_ENOUGH_ROWS = 5_000
_LEAST_RATIO = 1.8  # under kilograms to pounds, the closest of the usual pairs of units
_VAST_RATIO = 8  # needs no other evidence
_APART = 1.5  # the gap between two means, in the sum of their spreads
_SAME_SHAPE = 1.7  # how far the ratio of the spreads may be from that of the means


class Spreads:
    """Each site's moments, by column."""

    def __init__(self) -> None:
        self._moments: dict[str, dict[str, Moment]] = {}
        self._rows: dict[str, int] = {}

    def add_rows(self, site: str, features: Features) -> None:
        features = features[: max(0, _ENOUGH_ROWS - self._rows.get(site, 0))]
        self._rows[site] = self._rows.get(site, 0) + len(features)
        moments, numbers = self._moments.setdefault(site, {}), features.numbers
        counts, totals = (~np.isnan(numbers)).sum(axis=0), np.nansum(numbers, axis=0)
        squares = np.nansum((numbers - totals / counts.clip(1)) ** 2, axis=0)
        for name, *sums in zip(features.numeric, counts, totals, squares, strict=True):
            moments[name] = moments.get(name, Moment()) + Moment(*(x.item() for x in sums))

    def add_sums(self, site: str, sums: Mapping[str, Moment]) -> None:
        """Ranges may overlap, so the largest stands for them all."""
        moments = self._moments.setdefault(site, {})
        moments |= {n: m for n, m in sums.items() if m.count > moments.get(n, Moment()).count}

    def at(self, site: str) -> dict[str, Moment]:
        return {n: m for n, m in self._moments.get(site, {}).items() if m.count >= FEWEST_CELLS}

    def other_units(self) -> Iterator[tuple[str, str, str, float]]:
        """A column, a typical site, a site where it is on another scale, and by what factor."""
        sites = {site: self.at(site) for site in sorted(self._moments)}
        for column in sorted({name for moments in sites.values() for name in moments}):
            found = {s: m[column] for s, m in sites.items() if column in m and m[column].mean > 0}
            if len(found) < 2:
                continue
            _, typical = median_low((moment.mean, site) for site, moment in found.items())
            for site in (site for site in found if _is_rescaled(found[site], found[typical])):
                yield column, typical, site, found[site].mean / found[typical].mean


def _is_rescaled(one: Moment, other: Moment) -> bool:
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
