"""Where to put the positive class's threshold, given per-class targets."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from collab_core.data.rows import Floats, Ints
from collab_core.protocol.metrics import Rate, Target
from collab_core.stats.forecast import evidence_per_row

_BORROWED_ROWS = 60  # how far a site's rates are pulled toward all the sites'
_CLEAR_GAIN = 1.5  # less than this from a threshold of its own may be noise
_SLACK = 0.5  # in log odds, past the limits
_LOW_ENOUGH, _NEAR_LIMIT = 0.35, 0.85  # of a limit


def best_shifts(tables: Ints, targets: Sequence[Target]) -> tuple[int, list[int]]:
    """The shift with the shortest tests at all the sites, and at each by itself.

    `tables` has a Confusion's fields by site and shift.
    """
    rows, mistakes, positives, misses, alarms = np.moveaxis(tables, 2, 0).astype(float)
    tallies = {
        Rate.ERROR: (mistakes, rows),
        Rate.MISS: (misses, positives),
        Rate.FALSE_ALARM: (alarms, rows - positives),
    }
    costs, overshoot = [], np.zeros(tables.shape[1])
    for target in targets:
        wrong, counted = tallies[target.kind]
        pooled = (wrong.sum(axis=0) + target.limit * _LOW_ENOUGH) / (counted.sum(axis=0) + 1)
        rates = (wrong + _BORROWED_ROWS * pooled) / (counted + _BORROWED_ROWS)
        shares = (counted + 1) / (rows + 2)
        costs.append(_test_length(rates / target.limit, target.limit) / shares)
        overshoot += (logit(pooled) - logit(target.limit)).clip(0)
    by_site, all_mistakes = np.max(costs, axis=0), mistakes.sum(axis=0)
    # No target is given up altogether to make the test of another one shorter.
    by_site[:, overshoot > overshoot.min() + _SLACK] = by_site.max() * len(by_site) * 2
    shared = _cheapest(by_site.sum(axis=0), all_mistakes)
    own = [_cheapest(cost, all_mistakes) for cost in by_site]
    gains = [cost[shared] / cost[i] for cost, i in zip(by_site, own, strict=True)]
    return shared, [i if gain > _CLEAR_GAIN else shared for i, gain in zip(own, gains, strict=True)]


def _cheapest(total: Floats, mistakes: Floats) -> int:
    # A lone target is met by always or never answering yes, so ties go to the fewest mistakes.
    cheapest = np.flatnonzero(total <= 1.02 * total.min())
    fewest = cheapest[mistakes[cheapest] == mistakes[cheapest].min()]
    return int(fewest[np.abs(fewest - len(total) // 2).argmin()])


def _test_length(rates_over_limit: Floats, limit: float) -> Floats:
    """In rows per unit of evidence. Past the limit it goes on rising, to show the way back."""
    length = 1 / evidence_per_row(limit * rates_over_limit.clip(_LOW_ENOUGH, _NEAR_LIMIT), limit)
    return np.asarray(length * (1 + 10 * (rates_over_limit - _NEAR_LIMIT).clip(0)) ** 2)
