"""Testing a personalized group's sites in batches, so that each batch's rows train the next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from collab_core.algorithms.attempts import Forecast
from collab_core.data.rows import Bools, Floats
from collab_core.stats.estimates import SiteEstimate

# A batch's tests should add this share to the training rows, or the second where a fit takes many
# round trips. Higher: fewer fits, and the later sites of a batch get older models.
BATCH_SHARE, SUMMED_BATCH_SHARE = 0.25, 0.6
# A batch that is less likely than this to pass is cut, down to the given part of its share.
# Higher: smaller and safer batches for the first, and larger ones for the second.
SAFE_BATCH, _LEAST_PART = 0.85, 0.4
# A site waits for a later batch if its chance is below this share of the first site's. Higher: more
# batches.
_FAR_BEHIND = 0.3


@dataclass(frozen=True, eq=False)
class Schedule:
    """A forecast of some sites' tests, and which of the sites would be tested first."""

    forecast: Forecast
    is_next: Bools

    @property
    def rows(self) -> float:
        return float(self.forecast.rows.sum())

    @property
    def next_chance(self) -> float:
        return float(self.forecast.chances[self.is_next].prod())

    @classmethod
    def at_once(cls, forecast: Forecast) -> "Schedule":
        return cls(forecast, np.ones(len(forecast.sites), dtype=bool))


@dataclass(frozen=True, eq=False)
class Tests:
    """Some sites' tests, each cut off where its rows end or at the `longest`."""

    estimates: Mapping[str, SiteEstimate]
    alpha: float
    rows_left: Floats
    longest: float

    def at_once(self, factor: float) -> Forecast:
        """The forecast if every rate shrank by that factor."""
        return Forecast.of(self.estimates, self.alpha, self.rows_left, self.longest, factor)

    def in_batches(
        self, factor: Callable[[float], float], trains: Bools, trained: float, batch_share: float
    ) -> Schedule:
        """The safest sites come first. `factor` is that of a model with so many training rows."""
        now = self.at_once(factor(trained))
        rows, chances = now.rows.copy(), now.chances.copy()
        is_next = np.ones(len(rows), dtype=bool)
        waiting = np.argsort(now.rows / now.chances.clip(1e-9) ** 4, kind="stable")
        while len(waiting):
            added = np.cumsum((rows * trains)[waiting])
            size = _batch_size(added / trained, chances[waiting], batch_share)
            trained, waiting = trained + added[:size][-1], waiting[size:]
            if len(waiting):
                later = {now.sites[i]: self.estimates[now.sites[i]] for i in waiting}
                tests = Tests(later, self.alpha, self.rows_left[waiting], self.longest)
                forecast = tests.at_once(factor(trained))
                rows[waiting], chances[waiting] = forecast.rows, forecast.chances
                is_next[waiting] = False
        return Schedule(Forecast(now.sites, rows, chances), is_next)


def _batch_size(growths: Floats, chances: Floats, share: float) -> int:
    """How many of the waiting sites to test next. `growths` are of the training rows, summed."""
    least, most = 1 + np.searchsorted(growths, [_LEAST_PART * share, share])
    safe = np.count_nonzero(chances.cumprod() >= SAFE_BATCH)
    first_behind = np.append(chances < _FAR_BEHIND * chances[0], True).argmax()
    return int(min(most, max(least, safe), first_behind))
