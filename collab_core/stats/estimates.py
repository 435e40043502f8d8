"""Estimates of how a model would do against a site's targets. No claim rests on them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from collab_core.data.rows import Bools, Floats
from collab_core.outcomes.metrics import Confusion, Tally, Target
from collab_core.stats.forecast import (
    Belief,
    chance_at_last_look,
    chance_to_pass,
    expected_rows,
    rows_to_pass,
)

_HIGH_SCENARIO = -6  # about two standard deviations up


@dataclass(frozen=True)
class RateEstimate:
    """A belief about one target's rate, and about the share of rows that count, unless all do."""

    target: Target
    belief: Belief
    counted: Belief | None = None

    @property
    def counted_share(self) -> float:
        return self.counted.mean if self.counted else 1.0

    @property
    def most_counted_share(self) -> float:
        return float(self.counted.scenarios[_HIGH_SCENARIO]) if self.counted else 1.0

    @property
    def rate_over_limit(self) -> float:
        return self.belief.mean / self.target.limit

    def after(self, seen: Confusion) -> "RateEstimate":
        tally = self.target.metric.tally(seen)
        counted = self.counted and self.counted.after(Tally(tally.rows, seen.rows))
        return replace(self, belief=self.belief.after(tally), counted=counted)

    def chance(self, evidence: float, limits: Floats) -> Floats:
        """Of gathering that evidence within each of these numbers of rows."""
        scenarios = self.belief.scenarios[None]
        return chance_to_pass(scenarios, self.target.limit, evidence, limits * self.counted_share)


@dataclass(frozen=True)
class SiteEstimate:
    """An estimate for each of the run's targets at one site, in their order."""

    rates: tuple[RateEstimate, ...]

    @property
    def rate_over_limit(self) -> float:
        return max(rate.rate_over_limit for rate in self.rates)

    @property
    def worst_rate(self) -> float:
        """The rate that is closest to trouble."""
        return max(self.rates, key=lambda rate: rate.rate_over_limit).belief.mean

    def after(self, seen: Confusion) -> "SiteEstimate":
        return SiteEstimate(tuple(rate.after(seen) for rate in self.rates))

    def of(self, targets: Sequence[Target]) -> "SiteEstimate":
        by_target = {rate.target: rate for rate in self.rates}
        return SiteEstimate(tuple(by_target[target] for target in targets))

    def without(self, subgroups: Collection[str | None]) -> "SiteEstimate":
        """The whole site's rates stand in for these subgroups', so that all sites have as many."""
        targets = [rate.target for rate in self.rates]
        return self.of(
            [
                replace(t, metric=t.metric.overall) if t.metric.subgroup in subgroups else t
                for t in targets
            ]
        )

    def easy_test(self, evidence: float) -> float:
        """The rows that a model at half of every limit would need."""
        return max(
            float(rows_to_pass(g.target.limit / 2, g.target.limit, evidence)) / g.counted_share
            for g in self.rates
        )

    def fewest_rows(self, alpha: float) -> float:
        """The rows that a perfect model would need, with luck."""
        return max(fewest_rows(g.target, alpha) / g.most_counted_share for g in self.rates)


def fewest_rows(target: Target, alpha: float) -> float:
    """Rows that count for the target, with which a perfect model passes."""
    return math.log(alpha) / math.log1p(-target.limit)


def chances(
    estimates: Sequence[SiteEstimate],
    evidence: float,
    limits: Floats,
    factor: float = 1.0,
    *,
    last_look: Bools | bool = False,
) -> Floats:
    """Each site's chance of passing within its limit of rows, if its rates shrank by `factor`.

    `last_look` says where the limit is all that a test can have, so that it may plan to end there.
    """
    each = [
        np.maximum(
            chance_to_pass(rates * factor, limit, evidence, limits * shares),
            chance_at_last_look(rates * factor, limit, evidence, limits * shares) * last_look,
        )
        for limit, rates, shares in _by_target(estimates)
    ]
    return np.asarray(np.prod(each, axis=0))


def lengths(
    estimates: Sequence[SiteEstimate], evidence: float, limits: Floats, factor: float = 1.0
) -> Floats:
    """Each site's expected rows, when its test is cut off at its limit."""
    each = [
        expected_rows(rates * factor, limit, evidence, limits * shares) / shares
        for limit, rates, shares in _by_target(estimates)
    ]
    return np.asarray(np.max(each, axis=0))


def _by_target(estimates: Sequence[SiteEstimate]) -> list[tuple[float, Floats, Floats]]:
    return [
        (
            rates[0].target.limit,
            np.array([rate.belief.scenarios for rate in rates]),
            np.array([rate.counted_share for rate in rates]),
        )
        for rates in zip(*(estimate.rates for estimate in estimates), strict=True)
    ]
