"""Dividing a round's training rows among the sites."""

from collections.abc import Sequence

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.data.rows import Floats, Ints
from collab_core.stats.estimates import RateEstimate, SiteEstimate
from collab_core.stats.forecast import SCENARIO_WEIGHTS, evidence_per_row, log_odds_gap


def training_weights(estimates: Sequence[SiteEstimate]) -> Floats:
    """How many test rows each site would save if its rates fell by a small fraction."""
    by_target = zip(*(estimate.rates for estimate in estimates), strict=True)
    return np.asarray(np.max([_savings(rates) for rates in by_target], axis=0))


def _savings(rates: Sequence[RateEstimate]) -> Floats:
    errors, epsilon = np.array([g.belief.scenarios for g in rates]), rates[0].target.limit
    capped = errors.clip(max=tuning.STEEPEST * epsilon)
    savings = errors * log_odds_gap(capped, epsilon) / evidence_per_row(capped, epsilon) ** 2
    return np.asarray(savings @ SCENARIO_WEIGHTS / [rate.counted_share for rate in rates])


def apportion(
    rows: float, weights: Floats, blocks: Ints, limits: Ints, rng: np.random.Generator
) -> Ints:
    """Share out at most `rows` by weight, in whole blocks and within each site's limit."""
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
