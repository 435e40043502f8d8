"""Intervals for the sites' validations, and their figures taken together. None is a bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from collab_core.stats.validation import RiskHistogram, Validation, validation_of

_LEVEL = 0.975  # for intervals of 95%
_ENOUGH_OF_A_CLASS, _ENOUGH_OVER_NOISE = 5, 4  # rows, and standard deviations of their noise
_ROUNDING = 1e-15  # a smaller variance is 0


@dataclass(frozen=True)
class Pooled:
    """Over all the sites. `auc_range` is where a new site's AUC would probably lie."""

    figures: Validation
    auc_interval: tuple[float, float]
    auc_spread: float | None  # the standard deviation of the sites' true AUCs
    auc_range: tuple[float, float] | None


def auc_interval(found: Validation) -> tuple[float, float]:
    centre, variance = _on_logit_scale(found)
    quantile = stdtrit(max(1, _of_the_rarer_class(found) - 1), _LEVEL)
    return _interval(centre, quantile * math.sqrt(variance), noisy=_is_noisy(found))


def pooled(sites: Sequence[RiskHistogram]) -> Pooled | None:
    """Every site counts, however few rows of a class it has.

    The AUC is a random-effects mean of its log odds (DerSimonian and Laird). Its interval is
    Hartung and Knapp's, and never narrower than the sites' own variances make it.
    """
    if not sites or (together := validation_of(RiskHistogram.joined(sites))) is None:
        return None
    centres, variances = np.transpose([_on_logit_scale(found) for found in _with_aucs(sites)])
    count, weights, between = len(centres), 1 / variances, 0.0
    if count > 1:
        excess = weights @ (centres - np.average(centres, weights=weights)) ** 2 - (count - 1)
        between = max(0, excess) / (weights.sum() - (weights**2).sum() / weights.sum())
    weights = 1 / (variances + between)
    centre = np.average(centres, weights=weights)
    scatter = weights @ (centres - centre) ** 2 / max(1, count - 1)
    variance, auc = max(1, scatter) / weights.sum(), float(expit(centre))
    freedom = (count if count > 1 else len(sites)) - 1  # sites that were joined differ too
    quantile = stdtrit(freedom, _LEVEL) if freedom else ndtri(_LEVEL)
    # Few sites can look alike by luck, so a new one's range allows for all their scatter.
    spread = max(between, centres.var(ddof=1)) if count > 2 else 0
    return Pooled(
        replace(together, auc=auc, auc_variance=variance * (auc * (1 - auc)) ** 2),
        _interval(centre, quantile * math.sqrt(variance), noisy=_is_noisy(together)),
        math.sqrt(between) * auc * (1 - auc) if count > 1 else None,
        _interval(centre, stdtrit(count - 2, _LEVEL) * math.sqrt(variance + spread))
        if count > 2
        else None,
    )


def _with_aucs(sites: Sequence[RiskHistogram]) -> list[Validation]:
    """An AUC from few rows of a class is skewed, so such sites are joined to have enough."""
    groups: list[list[RiskHistogram]] = [[]]
    for site in sorted(sites, key=lambda site: -site.counts.sum(axis=1).min()):
        if groups[-1] and _has_enough(RiskHistogram.joined(groups[-1])):
            groups.append([])
        groups[-1].append(site)
    while len(groups) > 1 and not _has_enough(RiskHistogram.joined(groups[-1])):
        groups[-2:] = [groups[-2] + groups[-1]]
    return [found for group in groups if (found := validation_of(RiskHistogram.joined(group)))]


def _has_enough(histogram: RiskHistogram) -> bool:
    needed = _ENOUGH_OF_A_CLASS + _ENOUGH_OVER_NOISE * math.sqrt(histogram.noise.sum() / 2)
    return bool(histogram.counts.sum(axis=1).min() >= needed)


def _of_the_rarer_class(found: Validation) -> float:
    return found.rows * min(found.observed_rate, 1 - found.observed_rate)


def _on_logit_scale(found: Validation) -> tuple[float, float]:
    """An AUC of 1 has no variance, so the rarer class bounds how sure it can be."""
    fewer = _of_the_rarer_class(found)
    auc = min(max(found.auc, 0.1 / fewer**2), 1 - 0.1 / fewer**2)
    variance = found.auc_variance / (auc * (1 - auc)) ** 2
    has_variance = found.auc_variance > _ROUNDING
    return float(logit(auc)), variance if has_variance else math.log(10 * fewer) ** 2 / 4


def _is_noisy(found: Validation) -> bool:
    return any(part.noise_variance for part in found.bins)


def _interval(centre: float, reach: float, *, noisy: bool = False) -> tuple[float, float]:
    """From log odds. Noise is not skewed, so with it each side is once or twice the plain reach."""
    auc, low, high = expit([centre, centre - reach, centre + reach])
    if noisy:
        plain = reach * auc * (1 - auc)
        low = max(0, auc - np.clip(auc - low, plain, 2 * plain))
        high = min(1, auc + np.clip(high - auc, plain, 2 * plain))
    return float(low), float(high)
