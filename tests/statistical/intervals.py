"""Whether each 95% interval of a validation covers the truth, on sites whose truth is known."""

import math

import numpy as np
from scipy.special import expit, logit

from collab_core.algorithms.fixed_tests import reached_bins, shown_estimate
from collab_core.stats.pooling import auc_interval, pooled
from collab_core.stats.validation import RiskHistogram, Validation, log_odds_edges
from coordinator.report.curves import _by_rising_risk, _in_equal_groups, curves_of

DEFAULT_NOISE = 2.6  # in each count of a site's histogram
_GRID = np.linspace(-5, 5, 801)
_DENSITY = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


def true_auc(slope, offset):
    """Where the log odds are that line of a standard normal."""
    cases, others = (_DENSITY * expit(sign * (offset + slope * _GRID)) for sign in (1, -1))
    return cases @ (others.cumsum() - others / 2) / cases.sum() / others.sum()


def study(sites, noise, offset, seed):
    """What each kind of interval covered, and the pooled rate less that of all the test rows."""
    rng, edges = np.random.default_rng(seed), log_odds_edges(noisy=bool(noise))
    spread = rng.choice([0, 0.15, 0.3])
    *slopes, at_a_new_site = 1.2 * np.exp(spread * rng.normal(size=sites + 1))
    counts, sizes, cases = [], rng.integers(150, 1_200, sites), 0
    for slope, size in zip(slopes, sizes, strict=True):
        log_odds = offset + slope * rng.normal(size=size)
        is_case = rng.logistic(size=size) < log_odds
        places = np.searchsorted(edges, log_odds)
        exact = [np.bincount(places[its], minlength=len(edges) + 1) for its in (is_case, ~is_case)]
        counts.append(np.array(exact) + rng.normal(0, noise, np.shape(exact)).round())
        cases += is_case.sum()
    is_reached = reached_bins([(its, noise) for its in counts]) if noise else True
    histograms = [
        RiskHistogram.of(its * is_reached, edges, int(size), 0, noise)
        for its, size in zip(counts, sizes, strict=True)
    ]

    def covers(interval, truth):
        return interval[0] <= truth <= interval[1]

    shown = zip(map(shown_estimate, histograms), slopes, strict=True)
    found = {
        "a site's AUC": [
            covers(auc_interval(its), true_auc(slope, offset))
            for its, slope in shown
            if isinstance(its, Validation)
        ]
    }
    if (together := pooled(histograms)) is None:
        return found, math.nan
    aucs = [true_auc(1.2 * math.exp(spread * z), offset) for z in (-math.sqrt(3), 0, math.sqrt(3))]
    mean = expit(logit(aucs) @ np.array([1, 4, 1]) / 6)
    found["the pooled AUC"] = [covers(together.auc_interval, mean)]
    if together.auc_range:
        found["a new site's AUC"] = [covers(together.auc_range, true_auc(at_a_new_site, offset))]
    if curves := curves_of(together.figures):
        groups = _in_equal_groups(_by_rising_risk(together.figures.bins))
        points = zip(curves.calibration, groups, strict=True)
        found["calibration"] = [covers(point.interval, its.mean_predicted) for point, its in points]
    return found, together.figures.observed_rate - cases / sizes.sum()


def coverage(sites, noise, offset, seeds):
    """The share of each kind of interval that covered, and the pooled rate's bias."""
    studies = [study(sites, noise, offset, seed) for seed in seeds]
    kinds = {kind: [] for found, _ in studies for kind in found}
    for found, _ in studies:
        for kind, covered in found.items():
            kinds[kind] += covered
    shares = {kind: float(np.mean(covered)) for kind, covered in kinds.items() if covered}
    return shares, float(np.nanmean([bias for _, bias in studies]))
