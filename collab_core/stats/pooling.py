"""Intervals for the sites' validations, and their figures taken together. None is a bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from collab_core.stats.validation import Validation

_LEVEL = 0.975  # for intervals of 95%


@dataclass(frozen=True)
class Pooled:
    """Over all the sites. `auc_range` is where a new site's AUC would probably lie."""

    figures: Validation
    auc_interval: tuple[float, float]
    auc_spread: float | None  # the standard deviation of the sites' true AUCs
    auc_range: tuple[float, float] | None


def auc_interval(found: Validation) -> tuple[float, float]:
    centre, variance = _on_logit_scale(found)
    return _interval(centre, ndtri(_LEVEL) * math.sqrt(variance))


def pooled(sites: Sequence[Validation]) -> Pooled:
    """The AUC is a random-effects mean of its log odds (DerSimonian and Laird)."""
    centres, variances = np.transpose([_on_logit_scale(found) for found in sites])
    weights, between = 1 / variances, 0.0
    if len(sites) > 1:
        excess = weights @ (centres - np.average(centres, weights=weights)) ** 2 - (len(sites) - 1)
        between = max(0, excess) / (weights.sum() - (weights**2).sum() / weights.sum())
    weights = 1 / (variances + between)
    centre, variance = np.average(centres, weights=weights), 1 / weights.sum()
    auc, rows = float(expit(centre)), [found.rows for found in sites]
    slopes = [
        (s.slope, 1 / s.slope_variance) for s in sites if s.slope is not None and s.slope_variance
    ]
    figures = Validation(
        tuple(sorted((b for found in sites for b in found.bins), key=lambda b: b.mean_predicted)),
        float(np.average([found.error for found in sites], weights=rows)),
        auc,
        variance * (auc * (1 - auc)) ** 2,
        float(np.average([found.brier for found in sites], weights=rows)),
        sum(slope * w for slope, w in slopes) / sum(w for _, w in slopes) if slopes else None,
    )
    reach = stdtrit(len(sites) - 2, _LEVEL) * math.sqrt(variance + between)
    return Pooled(
        figures,
        _interval(centre, ndtri(_LEVEL) * math.sqrt(variance)),
        math.sqrt(between) * auc * (1 - auc) if len(sites) > 1 else None,
        _interval(centre, reach) if len(sites) > 2 else None,
    )


def _on_logit_scale(found: Validation) -> tuple[float, float]:
    """An AUC of 1 has no variance, so the rarer class bounds how sure it can be."""
    fewer = found.rows * min(found.observed_rate, 1 - found.observed_rate)
    auc = min(max(found.auc, 0.1 / fewer**2), 1 - 0.1 / fewer**2)
    variance = found.auc_variance / (auc * (1 - auc)) ** 2
    return float(logit(auc)), variance if variance else math.log(10 * fewer) ** 2 / 4


def _interval(centre: float, reach: float) -> tuple[float, float]:
    return float(expit(centre - reach)), float(expit(centre + reach))
