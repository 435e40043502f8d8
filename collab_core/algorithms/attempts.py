"""When an attempt is worth making. Every stopping policy goes by this one rule.

An attempt costs rows and alpha, and if it fails at one site it proves nothing at any. So each of
its sites must have the rows that a perfect model would need (`testable`), it must be likely enough
to pass, and its tests must be likely to fit in the budget (`weakest_link`). Policies differ only
in how likely they want that to be.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from collab_core.algorithms.allowances import Allowances
from collab_core.data.rows import Floats
from collab_core.outcomes.metrics import Target
from collab_core.stats.estimates import SiteEstimate, chances, fewest_rows, lengths
from collab_core.stats.forecast import evidence_to_pass


@dataclass(frozen=True, eq=False)
class Forecast:
    """For each of some sites: the rows that its test should take, and its chance of passing."""

    sites: tuple[str, ...]
    rows: Floats
    chances: Floats

    @classmethod
    def of(
        cls,
        estimates: Mapping[str, SiteEstimate],
        alpha: float,
        rows_left: Floats,
        longest: float,
        factor: float = 1.0,
    ) -> "Forecast":
        """For tests of up to the `longest` length, if every rate shrank by `factor`."""
        given = [*estimates.values()], evidence_to_pass(alpha), rows_left.clip(0, longest), factor
        passing = chances(*given, last_look=rows_left <= longest)
        return cls(tuple(estimates), lengths(*given), passing)

    @classmethod
    def joined(cls, parts: Sequence["Forecast"]) -> "Forecast":
        return cls(
            tuple(site for part in parts for site in part.sites),
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.chances for part in parts]),
        )

    def without(self, site: str) -> "Forecast":
        kept = np.array(self.sites) != site
        return Forecast(
            tuple(s for s in self.sites if s != site), self.rows[kept], self.chances[kept]
        )


class WeakestLink(NamedTuple):
    site: str
    is_too_costly: bool = False  # the budget is to blame, and not the model


def testable(allowances: Allowances, targets: Iterable[Target], alpha: float) -> list[str]:
    """The sites at which a perfect model could pass."""
    fewest = max(fewest_rows(target, alpha) for target in targets)
    return [site for site in allowances.sizes if allowances.to_attempt(site) >= fewest]


def weakest_link(
    forecast: Forecast, least_chance: float, budget: int, *, chained: bool = False
) -> WeakestLink | None:
    """The site to leave out first, or None if the attempt is worth making as it is.

    A chain keeps the sites that pass before its first failure, so only its safest site counts.
    """
    rows, passing = forecast.rows, forecast.chances
    chance = passing.max() if chained else passing.prod()
    if chance < least_chance:
        return WeakestLink(forecast.sites[passing.argmin()])
    # A test's length varies by about as much as its mean.
    chance_to_fit = ndtr((budget - rows.sum()) / np.linalg.norm(rows))
    if not chained and chance * chance_to_fit < least_chance:
        return WeakestLink(forecast.sites[rows.argmax()], is_too_costly=True)
    return None
