"""Dividing a round's training rows among the sites, and taking them."""

from collections.abc import Mapping, Sequence

import numpy as np

from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.attempts import Forecast
from collab_core.algorithms.steering.learning_curve import LearningCurve
from collab_core.algorithms.task import Task
from collab_core.data.rows import Floats, Ints
from collab_core.learners.groups.group_fit import GroupFit
from collab_core.learners.groups.pool import Pool
from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import RateEstimate, SiteEstimate
from collab_core.stats.forecast import SCENARIO_WEIGHTS, evidence_per_row, log_odds_gap

# Leaning on a site levels off at this share of a limit. Higher: more focus, on chance too.
_STEEPEST = 0.75


class Drawing:
    """Takes the next rows of each site's shuffle. `Asking` does so where people must label them."""

    first_rows = 0  # the fewest that are worth a first round
    least_growth = 1.0  # and the same for a later one, as a factor

    def __init__(self, task: Task, allowances: Allowances, pool: Pool, *, steer: bool) -> None:
        self._task, self._run, self._allowances = task, task.run, allowances
        self._pool, self._steer = pool, steer

    def weights(self, estimates: Sequence[SiteEstimate]) -> Floats:
        """In what proportions these sites should give training rows."""
        return training_weights(estimates) if self._steer else np.ones(len(estimates))

    def worthwhile_growth(self, trained: int, attempt: Forecast) -> float:
        """The least factor by which a group should grow, once it is to grow at all."""
        return self.least_growth

    def take(
        self,
        draw: Mapping[str, int],
        partition: Sequence[Sequence[str]],
        estimates: Mapping[str, SiteEstimate],
    ) -> Steps[bool]:
        """Adds so many fresh rows from each site to the pool, and says whether it grew."""
        return self._pool.grow(draw)

    def before_attempt(self) -> Steps[None]:
        yield from ()

    def judge(self, group: GroupFit) -> Steps[tuple[LearningCurve | None, dict[str, Confusion]]]:
        """A learning curve and counts of mistakes, where the group's own would be unfair."""
        yield from ()
        return None, {}

    def note(self, seen: Mapping[str, Confusion], fitted_on: float) -> None:
        """Hears how a fit to so many rows did on others."""


def training_weights(estimates: Sequence[SiteEstimate]) -> Floats:
    """How many test rows each site would save if its rates fell by a small fraction."""
    by_target = zip(*(estimate.rates for estimate in estimates), strict=True)
    return np.asarray(np.max([_savings(rates) for rates in by_target], axis=0))


def _savings(rates: Sequence[RateEstimate]) -> Floats:
    errors, epsilon = np.array([g.belief.scenarios for g in rates]), rates[0].target.limit
    capped = errors.clip(max=_STEEPEST * epsilon)
    savings = errors * log_odds_gap(capped, epsilon) / evidence_per_row(capped, epsilon) ** 2
    return np.asarray(savings @ SCENARIO_WEIGHTS / [rate.counted_share for rate in rates])


def apportion(
    rows: float, weights: Floats, blocks: Ints, limits: Ints, rng: np.random.Generator
) -> Ints:
    """Divides at most `rows` by weight, in whole blocks and within each site's limit."""
    counts = np.zeros(len(weights), dtype=np.int64)
    # Each block goes to the site furthest behind its share; the random start breaks ties fairly.
    head_start = rng.random(len(weights)) * blocks
    step = blocks * max(1, int(rows / blocks.sum() / 50))
    left = int(rows)
    while True:
        sizes = np.minimum(step, np.minimum(limits - counts, left) // blocks * blocks)
        if not sizes.any():
            return counts
        site = np.where(sizes > 0, (counts + head_start) / weights, np.inf).argmin()
        counts[site] += sizes[site]
        left -= int(sizes[site])
