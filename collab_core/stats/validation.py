"""How well a model's probabilities fit one site's test rows, from a histogram of its log odds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from collab_core.data.rows import Floats

_SLICES, _FEWEST_IN_A_BIN = 20, 10  # of a calibration curve; and rows of each kind in each of them
_OVER_NOISE = 12  # the rows of a plot's point. Higher: fewer and steadier points.
_STEEPEST = 20  # a calibration slope beyond this means that the classes are apart


@dataclass(frozen=True)
class RiskBin:
    """Rows of similar predicted risk."""

    rows: int
    positives: int
    mean_predicted: float
    noise_variance: float = 0.0  # in the count of either class


@dataclass(frozen=True)
class Validation:
    """Estimates for the positive class against all others. None of them is a bound."""

    bins: tuple[RiskBin, ...]
    error: float
    auc: float
    auc_variance: float
    brier: float
    slope: float | None = None
    slope_variance: float | None = None

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.bins)

    @property
    def observed_rate(self) -> float:
        return sum(part.positives for part in self.bins) / self.rows

    @property
    def mean_predicted(self) -> float:
        return sum(part.rows * part.mean_predicted for part in self.bins) / self.rows


def log_odds_edges(*, noisy: bool) -> Floats:
    """Of the histogram. Each cell adds noise, so then there are fewer."""
    return 4 * np.sinh(np.linspace(-1.2, 1.2, 21) if noisy else np.linspace(-2, 2, 81))


@dataclass(frozen=True, eq=False)
class RiskHistogram:
    """Test rows by rising log odds. `counts` has the positive rows, and then the others."""

    counts: Floats
    noise: Floats  # the variance of each count
    middles: Floats
    widths: Floats
    rows: int
    error: float

    @classmethod
    def of(cls, counts: Floats, edges: Floats, rows: int, error: float, noise: float = 0.0) -> Self:
        """Each count has noise of that standard deviation, unless it is exactly 0."""
        has_noise = counts != 0
        counts = counts + has_noise * (rows - counts.sum()) / max(1, has_noise.sum())
        widths = np.pad(np.diff(edges), 1, mode="edge")
        middles = np.append(edges, edges[-1] + widths[-1]) - widths / 2
        return cls(counts, noise**2 * has_noise, middles, widths, rows, error)

    @classmethod
    def joined(cls, parts: Sequence["RiskHistogram"]) -> Self:
        middles = np.unique(np.concatenate([part.middles for part in parts]))
        counts, noise = np.zeros((2, 2, len(middles)))
        widths, rows = np.zeros(len(middles)), sum(part.rows for part in parts)
        for part in parts:
            places = np.searchsorted(middles, part.middles)
            counts[:, places] += part.counts
            noise[:, places] += part.noise
            widths[places] = part.widths
        return cls(
            counts, noise, middles, widths, rows, sum(p.error * p.rows for p in parts) / rows
        )


def validation_of(histogram: RiskHistogram) -> Validation | None:
    """Its variances include any noise. It is None if a class is too rare, or lost in that noise."""
    counts, noise, middles = histogram.counts, histogram.noise, histogram.middles
    if counts.sum(axis=1).min() < 2 + 0.75 * math.sqrt(noise.sum()):
        return None
    # A running total has less noise than its cells, and cannot fall.
    running = np.array([isotonic_regression(its.cumsum()).x.clip(0) for its in counts])
    possible = np.diff(running * histogram.rows / running[:, -1].sum(), prepend=0)
    risks, slope = expit(middles), _slope(possible, middles, noise)
    # Within a bin, the positive rows lie a little higher than the others.
    within = (0.5 + (slope[0] if slope else 0) * histogram.widths / 12).clip(0, 1)
    auc, auc_variance = _auc(counts, possible, within, noise)
    brier = float(np.sum(counts * [(1 - risks) ** 2, risks**2]) / histogram.rows)
    bins = tuple(_bins(possible, risks, noise.mean(axis=0)))
    return Validation(bins, histogram.error, auc, auc_variance, min(1, max(0, brier)), *slope)


def _auc(counts: Floats, possible: Floats, within: Floats, noise: Floats) -> tuple[float, float]:
    """With DeLong's variance, and what the noise adds to that."""
    sizes = counts.sum(axis=1, keepdims=True)
    cases, others = counts / sizes
    wins = np.array([others.cumsum() - others * (1 - within), 1 - cases.cumsum() + cases * within])
    auc = float(cases @ wins[0])
    variance = np.sum((possible * sizes / (sizes - 1) + noise) * ((wins - auc) / sizes) ** 2)
    return min(1, max(0, auc)), float(variance)


def _slope(counts: Floats, log_odds: Floats, noise: Floats) -> list[float]:
    """Of a logistic fit to the predicted log odds, and its variance. Nothing if there is none."""
    inputs, rows = np.column_stack([log_odds, np.ones(len(log_odds))]), counts.sum(axis=0)
    weights = np.zeros(2)
    for _ in range(30 if np.count_nonzero(rows > 0.5) > 1 else 0):
        chances = expit(inputs @ weights)
        information = (inputs.T * rows * chances * (1 - chances)) @ inputs
        covariance = np.linalg.inv(information + 1e-9 * np.eye(2))
        weights += (step := covariance @ (inputs.T @ (counts[0] - rows * chances)))
        if abs(weights[0]) > _STEEPEST:
            break
        if abs(step).max() < 1e-6:
            of_noise = np.sum(
                noise * (np.array([1 - chances, chances]) * (inputs @ covariance[0])) ** 2
            )
            return [float(weights[0]), float(covariance[0, 0] + of_noise)]
    return []


def _bins(counts: Floats, risks: Floats, noise: Floats) -> Iterator[RiskBin]:
    """Neighbours are joined until each has a slice of the rows, and some of both kinds."""
    running = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    positives = round(running[0, -1])
    whole = np.array([[positives], [round(counts.sum()) - positives]])
    running, start = (running * whole / running[:, -1:]).round(), 0
    for stop in range(1, len(risks) + 1):
        here, rest = running[:, stop] - running[:, start], running[:, -1] - running[:, stop]
        is_full = here.sum() >= running[:, -1].sum() / _SLICES
        if here.any() and (not rest.any() or (is_full and min(*here, *rest) >= _FEWEST_IN_A_BIN)):
            risk = np.average(risks[start:stop], weights=counts[:, start:stop].sum(axis=0))
            yield RiskBin(
                int(here.sum()), int(here[0]), float(risk), float(noise[start:stop].sum())
            )
            start = stop


def fitted_to_rows(counts: Floats, rows: int) -> Floats:
    """Noisy counts, with what their total is off by shared out among them."""
    return np.asarray(counts + (rows - counts.sum()) / counts.size)


def equal_groups(rows: Floats, most: int, noise: float) -> list[slice]:
    """Neighbouring bins, joined until each has its share of the rows, and far more than noise."""
    least = max(rows.sum() / most * 0.9, _FEWEST_IN_A_BIN, _OVER_NOISE * noise)
    starts = [0]
    for stop in range(1, len(rows)):
        if min(rows[starts[-1] : stop].sum(), 2 * rows[stop:].sum()) >= least:
            starts.append(stop)
    groups = (slice(*ends) for ends in zip(starts, [*starts[1:], len(rows)], strict=True))
    return [group for group in groups if rows[group].sum() > 0]
