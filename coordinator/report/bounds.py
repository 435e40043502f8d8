"""The guaranteed bounds, by site and by subgroup."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from collab_core.outcomes.metrics import Metric, Tally
from coordinator.report.scales import Scale
from coordinator.results.result import FEWEST_SHOWN, RunResult, SiteResult


@dataclass(frozen=True)
class RateBounds:
    """One rate's bounds at all the sites, overall or within a subgroup."""

    metric: Metric
    limit: float | None
    sites: Sequence[SiteResult]

    def holds_at(self, site: SiteResult) -> bool:
        """Whether its bound meets the limit or, with none, says anything."""
        bound = site.bound(self.metric)
        return bound is not None and (bound <= self.limit if self.limit else bound < 1)

    @property
    def holding(self) -> int:
        return sum(map(self.holds_at, self.sites))

    @property
    def bounded(self) -> list[SiteResult]:
        """The sites whose bounds say anything, worst first."""
        return [site for site in self.worst_first if self._bound(site) < 1]

    @property
    def worst_first(self) -> list[SiteResult]:
        return sorted(
            self.sites, key=lambda s: (-self._bound(s), -(s.tally(self.metric).rate or 0))
        )

    @property
    def tally(self) -> Tally:
        return sum((site.tally(self.metric) for site in self.sites), Tally())

    @property
    def shown_rate(self) -> float | None:
        return self.tally.rate if self.tally.rows >= FEWEST_SHOWN else None

    @property
    def scale(self) -> Scale:
        highest = max(self.limit or 0, *(site.bound(self.metric) or 0 for site in self.sites)) or 1
        step = 10 ** math.floor(math.log10(highest)) / 2
        return Scale(0, min(1, round(step * (math.floor(1.1 * highest / step) + 1), 12)))

    def _bound(self, site: SiteResult) -> float:
        bound = site.bound(self.metric)
        return 1 if bound is None else bound


@dataclass(frozen=True)
class SubgroupBounds:
    """One rate in each subgroup."""

    overall: RateBounds
    subgroups: Sequence[RateBounds]

    @property
    def scale(self) -> Scale:
        return Scale(0, max(group.scale.high for group in self.subgroups))


def by_site(result: RunResult, sites: Sequence[SiteResult]) -> list[RateBounds]:
    return [RateBounds(metric, limit, sites) for metric, limit in result.limits.items()]


def by_subgroup(result: RunResult, sites: Sequence[SiteResult]) -> list[SubgroupBounds]:
    if not (result.subgroups and any(site.finding for site in sites)):
        return []
    return [
        SubgroupBounds(
            rate,
            [
                RateBounds(
                    rate.metric.within(g), rate.limit, [s for s in sites if g not in s.unclaimed]
                )
                for g in result.subgroups
            ],
        )
        for rate in by_site(result, sites)
    ]
