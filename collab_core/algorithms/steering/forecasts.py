"""What certifying a group's sites would cost: all at once, or in waves that also train."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.data.rows import Bools, Floats, Ints
from collab_core.stats.estimates import SiteEstimate, chances, lengths


@dataclass(frozen=True)
class Forecast:
    """For each site: its test's expected rows, its chance of passing, and its wave."""

    rows: Floats
    chances: Floats
    waves: Ints

    @property
    def next_chance(self) -> float:
        return float(self.chances[self.waves == 0].prod())


@dataclass(frozen=True, eq=False)
class Tests:
    """Tests that are cut off at their `limits`, which may be where their tables end."""

    estimates: Sequence[SiteEstimate]
    evidence: float
    limits: Floats
    table_ends: Bools

    def at_once(self, factor: float) -> Forecast:
        """If the rates shrank by that factor."""
        given = self.estimates, self.evidence, self.limits, factor
        passing = chances(*given, last_look=self.table_ends)
        return Forecast(lengths(*given), passing, np.zeros(len(passing), dtype=int))

    def in_waves(
        self, factor: Callable[[float], float], lends: Bools, trained: float, wave_share: float
    ) -> Forecast:
        """Safest first. `factor` is that of a model with so many training rows."""
        now = self.at_once(factor(trained))
        rows, passing, waves = now.rows.copy(), now.chances.copy(), now.waves
        waiting = np.argsort(now.rows / now.chances.clip(1e-9) ** 4, kind="stable")
        while len(waiting):
            added = np.cumsum((rows * lends)[waiting])
            size = _wave_size(added / trained, passing[waiting], wave_share)
            trained, waiting = trained + added[:size][-1], waiting[size:]
            if len(waiting):
                its = [self.estimates[i] for i in waiting]
                later = Tests(its, self.evidence, self.limits[waiting], self.table_ends[waiting])
                forecast = later.at_once(factor(trained))
                rows[waiting], passing[waiting] = forecast.rows, forecast.chances
                waves[waiting] += 1
        return Forecast(rows, passing, waves)


def _wave_size(added: Floats, passing: Floats, share: float) -> int:
    """Sites that add that share to the training rows, or fewer if they are then sure enough."""
    full, least = 1 + np.searchsorted(added, [share, tuning.SMALLEST_WAVE * share])
    sure = (passing.cumprod() >= tuning.SURE_OF_A_WAVE).sum()
    # A site that would fail must not hold back those that are ready.
    ready = np.append(passing < tuning.BEHIND_A_WAVE * passing[0], True).argmax()
    return int(min(full, max(sure, least), ready))
