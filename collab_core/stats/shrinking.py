"""Steadier estimates of each site's error, by borrowing from the other sites."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np
from scipy.special import betaln, softmax

from collab_core.data.rows import Floats
from collab_core.stats.forecast import Belief

# How much sites' errors may differ, as the standard deviation over the mean.
_DISPERSIONS = np.geomspace(0.05, 3, 12)
_POWERS = (0, 0.3, 0.6)  # of the model's doubt at a site, that its error may follow


def shrink(
    counts: Mapping[str, tuple[float, int]], doubts: Mapping[str, float] | None = None
) -> dict[str, Belief]:
    """Pulls each site's (mistakes, rows) toward the others', as far as the sites look alike.

    Steering on raw rates chases noise: with 30 rows a site, some site always looks bad. The model's
    doubt on those rows is steadier, and is followed as far as it explains the mistakes.
    """
    mistakes, rows = np.array(list(counts.values()), dtype=float).T
    mistakes = np.minimum(mistakes, rows)  # with noise, a part can exceed its whole
    hits, doubts = rows - mistakes, doubts or {}
    usual = np.mean([*doubts.values()] or [1.0])
    relative = np.array([doubts.get(site, usual) / usual for site in counts]).clip(0.1, 10)

    def means(strength: float, power: float) -> Floats:
        factors: Floats = relative**power
        return (factors * _site_mean(mistakes, rows, factors, strength)).clip(1e-9, 1 - 1e-9)

    # Each candidate is a beta prior, worth `strength` rows, around the others' rate.
    candidates, log_likelihoods = [], []
    rate = (mistakes.sum() + 0.5) / (rows.sum() + 1)
    for dispersion, power in product(_DISPERSIONS, _POWERS if doubts else [0]):
        strength = max(1.0, (1 - rate) / (rate * dispersion**2) - 1)
        a = strength * means(strength, power)
        candidates.append((math.log(strength), power))
        log_likelihoods.append(
            (betaln(a + mistakes, strength - a + hits) - betaln(a, strength - a)).sum()
        )
    log_strength, power = np.average(candidates, axis=0, weights=softmax(log_likelihoods))
    strength = math.exp(log_strength)
    mean = means(strength, power)
    borrowed = 1 / (1 / strength + 1 / (rows.sum() - rows + 1))
    worth = rows + borrowed
    rates = (mistakes + borrowed * mean) / worth
    if doubts:  # a site's own offset moves from fit to fit, and its error with it
        worth = 1 / (1 / worth + rates / (1 - rates) / rows.clip(1))
    return {s: Belief(n * p, n * (1 - p)) for s, n, p in zip(counts, worth, rates, strict=True)}


def _site_mean(mistakes: Floats, rows: Floats, factors: Floats, strength: float) -> float:
    """The mean error over sites. Hard sites give more rows, and must not count for more."""
    weights = 1 / (1 + rows / strength)
    return float(
        (weights @ mistakes + 0.5 * weights.mean()) / (weights @ (rows * factors) + weights.mean())
    )
