"""Fitting probabilities, and each site's offset, to scores of rows that a model had not seen."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from collab_core.data.rows import Floats, Ints
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.thresholds import SHIFTS

_FARTHEST = 200  # below a row's highest score; a class that a fit has never seen is further
_SLOPE_SPREAD, _OFFSET_SPREAD = 1.0, 0.5  # of the priors around a model that is calibrated already
_FLATTEST = 1e-3  # a slope, where the scores say nothing
_SITE_SPREAD = 3.0  # only keeps the offset of a site with one class finite
_SPREADS = np.append(0, np.geomspace(0.05, 3, 24))  # how far sites' offsets may lie apart
_EVIDENCE = 1.5  # in log likelihood, before they are taken to differ at all


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows' scores and classes. Each may stand for several rows."""

    scores: Floats
    truth: Ints
    weights: Floats

    @classmethod
    def of(cls, scores: Floats, truth: Ints) -> Self:
        gaps = (scores - scores.max(axis=1, keepdims=True)).clip(-_FARTHEST)
        return cls(gaps, truth, np.ones(len(truth)))

    @classmethod
    def from_table(cls, table: Ints, shifts: Floats = SHIFTS) -> Self:
        """From `confusions`. The second class is the positive one, and the first is all others."""
        seen = Confusion.of(table.T)
        called = np.array([seen.false_alarms, seen.positives - seen.misses])
        whole = [table[0, 0] - table[-1, 2]], [table[-1, 2]]
        weights = np.diff(called, prepend=0, append=whole).clip(0).ravel()
        edges = np.concatenate([[2 * shifts[0] - shifts[1]], shifts, [2 * shifts[-1] - shifts[-2]]])
        margins = np.tile(-(edges[:-1] + edges[1:]) / 2, 2)
        scores, truth = np.column_stack([0 * margins, margins]), np.repeat([0, 1], len(shifts) + 1)
        return cls(scores[weights > 0], truth[weights > 0], weights[weights > 0].astype(float))

    @classmethod
    def joined(cls, parts: Iterable["Scored"]) -> Self:
        arrays = zip(*((part.scores, part.truth, part.weights) for part in parts), strict=True)
        return cls(*map(np.concatenate, arrays))

    def shifted(self, shifts: Floats) -> "Scored":
        return replace(self, scores=self.scores + shifts)

    def loss(self, calibration: Calibration) -> float:
        """The summed log loss."""
        logs = calibration.log_probabilities(self.scores)
        return -float(self.weights @ logs[np.arange(len(logs)), self.truth])

    def derivatives(self, calibration: Calibration) -> tuple[Floats, Floats]:
        """Of the loss, in the slope and then the offsets."""
        chances = calibration.probabilities(self.scores)
        weighted = chances * self.weights[:, None]
        centred = self.scores - (chances * self.scores).sum(axis=1, keepdims=True)
        counts = np.bincount(self.truth, self.weights, chances.shape[1])
        own = centred[np.arange(len(centred)), self.truth]
        hessian = np.pad(np.diag(weighted.sum(axis=0)) - weighted.T @ chances, (1, 0))
        hessian[0] = hessian[:, 0] = [
            (weighted * centred**2).sum(),
            *(weighted * centred).sum(axis=0),
        ]
        return np.append(-self.weights @ own, weighted.sum(axis=0) - counts), hessian


@dataclass(frozen=True, eq=False)
class Offset:
    """What one site's own rows would add to each class's log probability."""

    estimate: Floats
    variance: Floats


def unchanged(classes: int) -> Calibration:
    return Calibration(1.0, (0.0,) * classes)


def calibrated(scored: Scored) -> Calibration:
    classes = scored.scores.shape[1]
    spreads = np.array([_SLOPE_SPREAD, *[_OFFSET_SPREAD] * classes])
    return _fit(scored, unchanged(classes), spreads)[0]


def offset_of(scored: Scored, calibration: Calibration) -> Offset:
    classes = len(calibration.offsets)
    spreads = np.array([0, *[_SITE_SPREAD] * classes])
    if classes == 2:
        spreads[1] = 0
    fitted, hessian = _fit(scored, calibration, spreads)
    return Offset(np.subtract(fitted.offsets, calibration.offsets), 1 / hessian.diagonal()[1:])


def shrunk(offsets: Mapping[str, Offset]) -> dict[str, Floats]:
    """Toward the sites' mean, as far as chance explains how they differ. All 0 if it does fully."""
    estimates = np.array([offset.estimate for offset in offsets.values()])
    variances = np.array([offset.variance for offset in offsets.values()])
    totals = variances + _SPREADS[:, None, None] ** 2
    means = (estimates / totals).sum(axis=1, keepdims=True) / (1 / totals).sum(
        axis=1, keepdims=True
    )
    terms = np.log(totals) + (estimates - means) ** 2 / totals
    likelihoods = -terms[:, :, estimates.any(axis=0)].sum(axis=(1, 2)) / 2
    if likelihoods.max() < likelihoods[0] + _EVIDENCE:
        return dict(zip(offsets, 0 * estimates, strict=True))
    best = likelihoods.argmax()
    pulled = means[best] + (estimates - means[best]) * _SPREADS[best] ** 2 / totals[best]
    return dict(zip(offsets, pulled, strict=True))


def _fit(scored: Scored, start: Calibration, spreads: Floats) -> tuple[Calibration, Floats]:
    """Newton's method, with a normal prior around the start. A spread of 0 holds a value there."""
    prior = values = np.array([start.slope, *start.offsets])
    precision = 1 / spreads.clip(1e-9) ** 2

    def at(values: Floats) -> Calibration:
        return Calibration(max(_FLATTEST, float(values[0])), tuple(values[1:].tolist()))

    def penalised(values: Floats) -> float:
        return scored.loss(at(values)) + float(precision @ (values - prior) ** 2) / 2

    for _ in range(25):
        gradient, hessian = scored.derivatives(at(values))
        gradient, hessian = gradient + precision * (values - prior), hessian + np.diag(precision)
        step, loss = np.linalg.solve(hessian, gradient) * (spreads > 0), penalised(values)
        if step @ gradient < 1e-3:
            break
        while penalised(values - step) > loss and abs(step).max() > 1e-9:
            step /= 2
        values = np.append(at(values - step).slope, (values - step)[1:])
    return at(values), hessian
