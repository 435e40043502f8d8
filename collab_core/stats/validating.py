"""Intervals for the sites' validations, and their figures taken together. None is a bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit, ndtri, stdtrit

from collab_core.data.rows import Bools, Floats
from collab_core.data.seeds import generator
from collab_core.protocol.sums.validation import Validation, validation_of

_LEVEL = 0.975  # for intervals of 95%
_DRAWS = 100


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


def from_noisy_histogram(
    cells: Floats, risks: Floats, is_called: Bools, rows: int, noise: float
) -> Validation | None:
    """`cells` are the positive rows and then the others, in bins of those `risks`.

    The AUC's variance includes what the noise adds. None if a class is lost in that noise.
    """
    if cells.sum(axis=1).min() < 3 * noise * math.sqrt(len(risks)) + 2:
        return None

    def estimate(noisy: Floats) -> Validation:
        # A running total has less noise than its cells, and cannot fall.
        running = [isotonic_regression(its.cumsum()).x.clip(0) for its in noisy]
        counts = np.diff((np.array(running) * rows / noisy.sum()).round(), prepend=0).astype(int)
        is_positive = np.repeat([True, False], counts.sum(axis=1))
        bins = np.repeat(np.tile(np.arange(len(risks)), 2), counts.ravel())
        return validation_of(
            risks[bins], is_positive, float((is_called[bins] != is_positive).mean()), 10
        )

    found, rng = estimate(cells), generator(0, "noise")
    again = [estimate(cells + rng.normal(0, noise / 2, cells.shape)).auc for _ in range(_DRAWS)]
    return (
        replace(found, auc_variance=found.auc_variance + 4 * float(np.var(again)))
        if found.bins
        else None
    )


def _on_logit_scale(found: Validation) -> tuple[float, float]:
    """An AUC of 1 has no variance, so the rarer class bounds how sure it can be."""
    fewer = found.rows * min(found.observed_rate, 1 - found.observed_rate)
    auc = min(max(found.auc, 0.1 / fewer**2), 1 - 0.1 / fewer**2)
    variance = found.auc_variance / (auc * (1 - auc)) ** 2
    return float(logit(auc)), variance if variance else math.log(10 * fewer) ** 2 / 4


def _interval(centre: float, reach: float) -> tuple[float, float]:
    return float(expit(centre - reach)), float(expit(centre + reach))
