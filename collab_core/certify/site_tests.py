"""One fixed model's test at one site: how many rows to score next, and what they prove.

Any other rate is the same test as the error, on the rows that count for it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion, Metric, Target
from collab_core.stats.bounds import Alternatives, ExactEvidence, fixed_size_upper_bound
from collab_core.stats.estimates import SiteEstimate, chances, lengths
from collab_core.stats.forecast import (
    LAST_LOOK_SHARE,
    chance_of_at_most,
    evidence_to_pass,
    most_mistakes,
)
from collab_core.stats.noisy_bounds import CountNoise, NoisyEvidence, one_look_upper_bound

CHANCE_SOON = 0.4  # a test goes on while it has this chance of passing within its patience
_LAST_LOOK_GAIN = 0.04  # in the chance of passing, for which a test gives up stopping early
FEW_LOOKS = 16  # with fewer queries left, a test takes longer steps
_LOOKS_A_LENGTH = 12  # a step is at least the rows so far over this
# Each look adds noise. So a step is at least this share of the rows so far, and has rows whose own
# chance has so many times the noise's variance. Higher values waste less on noise, and overshoot.
_NOISY_GROWTH, _CHANCE_OVER_NOISE = 0.3, 6
_SLOW_GROWTH = 0.7  # the same where each look waits for labels, and of the expected rows at first
# The alternatives of a bound with noise and one look, and the limit at which they are tilted.
_ANY_RATE, _ANY_LIMIT = Alternatives(np.linspace(0.1, 0.98, 23), np.ones(23)), 0.2


@dataclass(frozen=True)
class SequentialPlan:
    """Test until the model passes or is unlikely to. These fields affect only the cost."""

    model: Model
    estimate: SiteEstimate
    max_rows: int
    patience: int  # give up when a pass within this many more rows is unlikely
    min_rows: int = 0  # but not before this many, which make a failed test's bound useful
    least_chance: float = 0.1  # and give up when it is less likely than this to pass at all
    few_looks: int = 0  # about how many, if each one waits for people to label its rows
    log_odds_per_score: float = 0.0  # if it is known how sure the model's scores are


@dataclass(frozen=True)
class FixedPlan:
    """Score this many rows once, for the tightest bound that they allow."""

    model: Model
    rows: int
    portion: float = 1.0  # of those rows' privacy allowance


class SequentialTest:
    """A test that looks after each batch, and stops once every target has enough evidence."""

    def __init__(
        self,
        plan: SequentialPlan,
        targets: Sequence[Target],
        alpha: float,
        noise: CountNoise | None = None,
    ) -> None:
        self.seen = Confusion()
        self._plan, self._alpha, self._noise = plan, alpha, noise
        rates = zip(targets, plan.estimate.rates, strict=True)
        self._evidence = {
            target: _evidence(
                target.metric, rate.belief.alternatives(target.limit), target.limit, noise
            )
            for target, rate in rates
        }
        self._counts, self._looks = Confusion(), 0  # as they came, with any noise
        # The evidence that each target still lacks. One that has passed stays passed.
        self._shortfalls = {target: self._shortfall(target) for target in targets}

    @property
    def passed(self) -> bool:
        return not self._shortfalls

    def add(self, seen: Confusion) -> None:
        self._counts, self._looks = self._counts + seen, self._looks + 1
        self.seen = self._counts.possible()
        shortfalls = {target: self._shortfall(target) for target in self._shortfalls}
        self._shortfalls = {target: lack for target, lack in shortfalls.items() if lack > 0}

    def bounds(self) -> dict[Metric, float]:
        """An upper bound on each rate, each wrong with probability at most the test's alpha."""
        return {
            target.metric: min(
                evidence.upper_bound(self._counts, self._looks, self._alpha),
                1.0 if target in self._shortfalls else target.limit,
            )
            for target, evidence in self._evidence.items()
        }

    def rows_wanted(self, looks: int) -> int:
        """How many more rows to score, if the site allows so many more requests. 0 ends it."""
        plan, scored = self._plan, self.seen.rows
        room = plan.max_rows - scored
        if self.passed or room <= 0:
            return 0
        horizons = np.array([plan.patience, room], dtype=float)
        chances, steps = np.ones(2), [1, scored // _LOOKS_A_LENGTH]
        for target, rate in zip(self._evidence, plan.estimate.rates, strict=True):
            if shortfall := self._shortfalls.get(target):
                now, limit = rate.after(self.seen), target.limit
                chances *= now.chance(shortfall, horizons)
                # About the fewest rows that could pass, so none is wasted.
                per_hit = math.log1p(-min(now.belief.mean, limit / 2)) - math.log1p(-limit)
                steps.append(int(shortfall / per_hit / now.most_counted_share))
                if self._noise:
                    rows = _CHANCE_OVER_NOISE * self._noise.scale**2 / (limit * (1 - limit))
                    steps += [int(rows / now.most_counted_share), int(_NOISY_GROWTH * scored)]
        soon, ever = chances
        if scored and (ever < plan.least_chance or (plan.patience < room and soon < CHANCE_SOON)):
            return max(0, min(room, plan.min_rows - scored))
        if plan.few_looks:
            expected = lengths([plan.estimate], -math.log(self._alpha), np.array([float(room)]))[0]
            steps.append(int(_SLOW_GROWTH * (scored or expected)))
        if looks < FEW_LOOKS:
            steps.append(int(max(steps) * FEW_LOOKS / max(1, looks) / 2))
        return min(room, max(steps))

    def _shortfall(self, target: Target) -> float:
        limits = np.array([target.limit])
        evidence = float(self._evidence[target].log_evidence(self._counts, self._looks, limits)[0])
        return -math.log(self._alpha) - evidence


class FixedSizeTest:
    """A test with one look. How many rows count is random, but says nothing of their mistakes."""

    def __init__(
        self,
        plan: FixedPlan,
        metrics: Sequence[Metric],
        alpha: float,
        noise: CountNoise | None = None,
    ) -> None:
        self.seen = self._counts = Confusion()
        self._rows, self._metrics, self._alpha, self._noise = plan.rows, metrics, alpha, noise

    def rows_wanted(self, looks: int) -> int:
        return 0 if self.seen.rows else self._rows

    def add(self, seen: Confusion) -> None:
        self._counts, self.seen = seen, seen.possible()

    def bounds(self) -> dict[Metric, float]:
        return {metric: self._bound(metric, self._alpha) for metric in self._metrics}

    def meets(self, targets: Iterable[Target], alpha: float) -> bool:
        return all(self._bound(target.metric, alpha) <= target.limit for target in targets)

    def _bound(self, metric: Metric, alpha: float) -> float:
        if self._noise and self.seen.rows and metric.counts_all:
            return one_look_upper_bound(metric, self._counts, self._noise, alpha)
        if self._noise and self.seen.rows:
            evidence = NoisyEvidence(metric, _ANY_RATE, _ANY_LIMIT, self._noise)
            return evidence.upper_bound(self._counts, 1, alpha)
        return fixed_size_upper_bound(metric.tally(self.seen), alpha)


class LastLookTest:
    """For a site with few rows: one look, at a size that is fixed beforehand, needs the fewest.

    That look takes most of alpha. The rest lets the test end early. Its counts must be exact.
    """

    def __init__(self, plan: SequentialPlan, targets: Sequence[Target], alpha: float) -> None:
        self.seen, self.passed = Confusion(), False
        self._plan, self._targets, self._alpha = plan, targets, LAST_LOOK_SHARE * alpha
        self._early = SequentialTest(plan, targets, (1 - LAST_LOOK_SHARE) * alpha)

    @staticmethod
    def suits(plan: SequentialPlan, alpha: float, stake: int) -> bool:
        """`stake` is the rows that a failure would waste."""
        given = [plan.estimate], evidence_to_pass(alpha), np.array([float(plan.max_rows)])
        gain = chances(*given, last_look=True)[0] - chances(*given)[0]
        return bool(gain > _LAST_LOOK_GAIN * min(1, plan.max_rows / max(1, stake)))

    def rows_wanted(self, looks: int) -> int:
        scored, room = self.seen.rows, self._plan.max_rows - self.seen.rows
        if self.passed or room <= 0 or (scored and self._chance() < self._plan.least_chance / 4):
            return 0
        if looks < FEW_LOOKS:
            return room
        if self._plan.few_looks:
            return min(room, max(scored, self._plan.max_rows // 4, 1))
        return min(room, max(scored // 4, self._plan.max_rows // _LOOKS_A_LENGTH, 1))

    def add(self, seen: Confusion) -> None:
        self.seen += seen
        self._early.add(seen)
        self.passed = self._early.passed
        if self.seen.rows == self._plan.max_rows:
            last = FixedSizeTest(FixedPlan(self._plan.model, self.seen.rows), (), 0)
            last.add(self.seen)
            self.passed |= last.meets(self._targets, self._alpha)

    def _chance(self) -> float:
        chance, room = 1.0, np.array(self._plan.max_rows - self.seen.rows)
        for rate in (rate.after(self.seen) for rate in self._plan.estimate.rates):
            tally, more = rate.target.metric.tally(self.seen), room * rate.counted_share
            spare = (
                most_mistakes(tally.rows + more, rate.target.limit, self._alpha) - tally.mistakes
            )
            chance *= float(chance_of_at_most(spare, more, rate.belief.scenarios))
        return chance


def _evidence(
    metric: Metric, alternatives: Alternatives, limit: float, noise: CountNoise | None
) -> ExactEvidence | NoisyEvidence:
    if noise:
        return NoisyEvidence(metric, alternatives, limit, noise)
    return ExactEvidence(metric, alternatives)
