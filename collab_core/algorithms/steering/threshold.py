"""Where to put the positive class's threshold, given per-class targets."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from collab_core.algorithms.steering import tuning
from collab_core.data.rows import Floats, Ints
from collab_core.protocol.metrics import Confusion, Target
from collab_core.stats.forecast import evidence_per_row


def best_shifts(tables: Ints, targets: Sequence[Target]) -> tuple[int, list[int]]:
    """The shift with the shortest tests at all the sites, and at each by itself.

    `tables` has a Confusion's fields by site and shift.
    """
    seen = Confusion.of(np.moveaxis(tables, 2, 0).astype(float))
    costs, overshoot = [], np.zeros(tables.shape[1])
    has_margin = np.ones(tables.shape[1], dtype=bool)
    for target in targets:
        wrong, counted = map(
            np.asarray, (target.metric.failures(seen), target.metric.counted(seen))
        )
        pooled = (wrong.sum(axis=0) + target.limit * tuning.LOW_ENOUGH) / (counted.sum(axis=0) + 1)
        rates = (wrong + tuning.BORROWED_ROWS * pooled) / (counted + tuning.BORROWED_ROWS)
        shares = (counted + 1) / (seen.rows + 2)
        costs.append(_test_length(rates / target.limit, target.limit) / shares)
        overshoot += (logit(pooled) - logit(target.limit)).clip(0)
        has_margin &= pooled <= tuning.WITH_MARGIN * target.limit
    by_site, all_mistakes = np.max(costs, axis=0), np.sum(seen.mistakes, axis=0)
    # No target is given up altogether to make the test of another one shorter.
    by_site[:, overshoot > overshoot.min() + tuning.OVERSHOOT_SLACK] = (
        by_site.max() * len(by_site) * 2
    )
    # Sites differ, so one threshold for all leaves every target a margin if it can.
    in_all = by_site.sum(axis=0)
    shared = _cheapest(np.where(has_margin | ~has_margin.any(), in_all, np.inf), all_mistakes)
    own = [_cheapest(cost, all_mistakes) for cost in by_site]
    gains = [cost[shared] / cost[i] for cost, i in zip(by_site, own, strict=True)]
    return shared, [
        i if gain > tuning.OWN_THRESHOLD_GAIN else shared
        for i, gain in zip(own, gains, strict=True)
    ]


def _cheapest(total: Floats, mistakes: Floats) -> int:
    # A lone target is met by always or never answering yes, so ties go to the fewest mistakes.
    cheapest = np.flatnonzero(total <= tuning.TIED_COST * total.min())
    fewest = cheapest[mistakes[cheapest] == mistakes[cheapest].min()]
    return int(fewest[np.abs(fewest - len(total) // 2).argmin()])


def _test_length(ratios: Floats, limit: float) -> Floats:
    """In rows per unit of evidence. Past the limit it goes on rising, to show the way back."""
    length = 1 / evidence_per_row(limit * ratios.clip(tuning.LOW_ENOUGH, tuning.NEAR_LIMIT), limit)
    return np.asarray(
        length * (1 + tuning.OVER_LIMIT_SLOPE * (ratios - tuning.NEAR_LIMIT).clip(0)) ** 2
    )
