"""Where to put the positive class's threshold, given per-class targets."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from collab_core.data.rows import Floats, Ints
from collab_core.outcomes.metrics import Confusion, Target
from collab_core.stats.forecast import evidence_per_row

# Raising either of these follows the chance in a site's rows less, and its real differences too.
_BORROWED_ROWS = 60  # how many rows' worth of all the sites' rates is added to each site's
_OWN_THRESHOLD_GAIN = 1.5  # how many times shorter its own threshold must make a site's test
# Thresholds this close in cost are told apart by their mistakes. Higher: longer tests.
_TIED_COST = 1.02
# In log odds, how far one target may be missed to ease another. Higher: more lopsided models.
_OVERSHOOT_SLACK = 0.5
# A test's length is taken as flat below the first share of a limit, and as a steep line above the
# second. Raising either lets a threshold come closer to a limit.
_LOW_ENOUGH, _NEAR_LIMIT = 0.35, 0.85
_OVER_LIMIT_SLOPE = 10  # higher: the hardest site alone decides the threshold


def best_shifts(tables: Ints, targets: Sequence[Target]) -> tuple[int, list[int]]:
    """The shift with the shortest tests at all the sites, and at each by itself.

    `tables` has a Confusion's fields by site and shift.
    """
    seen = Confusion.of(np.moveaxis(tables, 2, 0).astype(float))
    costs, overshoot = [], np.zeros(tables.shape[1])
    for target in targets:
        wrong, counted = map(
            np.asarray, (target.metric.failures(seen), target.metric.counted(seen))
        )
        pooled = (wrong.sum(axis=0) + target.limit * _LOW_ENOUGH) / (counted.sum(axis=0) + 1)
        rates = (wrong + _BORROWED_ROWS * pooled) / (counted + _BORROWED_ROWS)
        shares = (counted + 1) / (seen.rows + 2)
        costs.append(_test_length(rates / target.limit, target.limit) / shares)
        overshoot += (logit(pooled) - logit(target.limit)).clip(0)
    by_site, all_mistakes = np.max(costs, axis=0), np.sum(seen.mistakes, axis=0)
    # No target is given up altogether to make the test of another one shorter.
    by_site[:, overshoot > overshoot.min() + _OVERSHOOT_SLACK] = by_site.max() * len(by_site) * 2
    shared = _cheapest(by_site.sum(axis=0), all_mistakes)
    own = [_cheapest(cost, all_mistakes) for cost in by_site]
    gains = [cost[shared] / cost[i] for cost, i in zip(by_site, own, strict=True)]
    return shared, [
        i if gain > _OWN_THRESHOLD_GAIN else shared for i, gain in zip(own, gains, strict=True)
    ]


def _cheapest(total: Floats, mistakes: Floats) -> int:
    # A lone target is met by always or never answering yes, so ties go to the fewest mistakes.
    cheapest = np.flatnonzero(total <= _TIED_COST * total.min())
    fewest = cheapest[mistakes[cheapest] == mistakes[cheapest].min()]
    return int(fewest[np.abs(fewest - len(total) // 2).argmin()])


def _test_length(ratios: Floats, limit: float) -> Floats:
    """In rows per unit of evidence. Past the limit it goes on rising, to show the way back."""
    length = 1 / evidence_per_row(limit * ratios.clip(_LOW_ENOUGH, _NEAR_LIMIT), limit)
    return np.asarray(length * (1 + _OVER_LIMIT_SLOPE * (ratios - _NEAR_LIMIT).clip(0)) ** 2)
