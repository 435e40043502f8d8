"""A logistic model's inputs, and the well-scaled terms in which it is fitted."""

import math
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from collab_core.data.rows import Floats
from collab_core.learners.logistic.penalty import indicator_scale
from collab_core.learners.survey import Spread, Survey
from collab_core.models.encoder import Encoder, HingeInput, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes.outcome import Outcome
from collab_core.protocol.statistics.derivatives import Basis
from collab_core.protocol.statistics.statistic import MAX_CELLS

_BEND_SCALE = 0.55  # of a column's bends, beside its trend: closer curves, but noisier ones
_RAREST_VALUE = 0.02  # below this share, a number's second value is not scaled up further


class Curve(Enum):
    """How a numeric column may bear on the score. The values are the quantiles of its knots."""

    LINE = ()
    SPLINE = (0.15, 0.4, 0.65, 0.88)
    LEVELLED = (0.01, 0.15, 0.4, 0.65, 0.88, 0.99)  # flat beyond the outer knots, as trees are


@dataclass(frozen=True, eq=False)
class Design:
    """A fit's inputs and terms. Its weights have a line for each free score, and the bias last."""

    outcome: Outcome
    encoder: Encoder
    basis: Basis
    variances: Floats  # of each term over the rows, and 1 for the bias
    base: Model | None = None  # whose intervals are being fitted
    penalty: float | None = None  # unless the evidence sets it

    @property
    def shape(self) -> tuple[int, int]:
        return self.outcome.free, self.basis.size

    @cached_property
    def typical_length(self) -> float:
        """Of a row's terms."""
        return math.sqrt(self.variances.sum())

    def model(self, weights: Floats) -> Model:
        on_inputs = weights[:, :-1] @ self.basis.matrix.T
        bias = weights[:, -1] - on_inputs @ self.basis.centre
        held = self.outcome.width - self.outcome.free
        rule = Linear(np.pad(on_inputs, ((held, 0), (0, 0))), np.pad(bias, (held, 0)))
        return self.base.with_widths(rule) if self.base else Model(self.outcome, self.encoder, rule)


def most_terms(outcome: Outcome) -> int:
    """For which the curvature fits in one reply."""
    return math.isqrt(2 * MAX_CELLS // outcome.free) - 1


def design_from(survey: Survey, curve: Curve, room: int) -> Design:
    """With up to so many terms. Rare categories give way first, and then gaps and bends."""
    varying = {name: its for name, its in sorted(survey.numbers.items()) if its.varies}
    flags = {name: its.gaps for name, its in sorted(survey.numbers.items()) if 0 < its.gaps < 1}
    if len(varying) * (1 + len(curve.value)) + len(flags) >= room:
        curve, flags = Curve.LINE, flags if len(varying) + len(flags) < room else {}
    knots = {name: _knots(its, curve) for name, its in varying.items()}
    hinges = tuple(HingeInput(name, knot) for name, its in knots.items() for knot in its)
    levels = survey.commonest_levels(room - 1 - len(varying) - len(flags) - len(hinges))
    numbers = tuple(NumberInput(name, float(its.points.mean())) for name, its in varying.items())
    encoder = Encoder(numbers, tuple(flags), levels, hinges)

    shares = [*flags.values(), *(survey.categories[c.column][v] for c in levels for v in c.levels)]
    centre, matrix = np.zeros(encoder.width), np.zeros((encoder.width, encoder.width))
    variances = np.zeros(encoder.width)
    for i, share in enumerate(shares, len(numbers)):
        centre[i], matrix[i, i] = share, 1 / indicator_scale(share)
        variances[i] = share * (1 - share) * matrix[i, i] ** 2
    first_hinge = encoder.width - len(hinges)
    for i, (name, spread) in enumerate(varying.items()):
        own = [i, *range(first_hinge, first_hinge := first_hinge + len(knots[name]))]
        centre[own], block, scales = _terms_of(spread, knots[name], curve)
        matrix[np.ix_(own, own[: len(scales)])] = block
        variances[own[: len(scales)]] = scales**2 * (1 - spread.gaps)
        if name in flags:  # a gap has hinges of 0, and its flag brings those back to their means
            matrix[len(numbers) + list(flags).index(name)] += centre[own[1:]] @ matrix[own[1:]]
            centre[own[1:]] *= 1 - spread.gaps
    is_used = matrix.any(axis=0)
    basis = Basis.of(centre, matrix[:, is_used])
    return Design(survey.outcome, encoder, basis, np.append(variances[is_used], 1))


def _knots(spread: Spread, curve: Curve) -> list[float]:
    points = spread.points
    if len(np.unique(points)) <= 2:
        return []
    # Rounded, since a quantile may be one cell's value.
    digits = 2 - math.floor(math.log10(np.ptp(spread.quantiles([0.15, 0.88])) or points.std()))
    knots = np.unique(spread.quantiles(curve.value).round(digits))
    if curve is Curve.SPLINE:
        knots = knots[(knots > points[0]) & (knots < points[-1])]
    return knots.tolist() if len(knots) > (curve is Curve.LEVELLED) else []


def _terms_of(spread: Spread, knots: list[float], curve: Curve) -> tuple[Floats, Floats, Floats]:
    """For a column and its hinges: their means, their weights in each term, and the terms' spreads.

    The first term is the column's trend. The others are its bends, uncorrelated with all before.
    """
    points, unit = spread.points, spread.points.std()
    inputs = np.column_stack([points, np.maximum(points[:, None] - knots, 0)])
    means = inputs.mean(axis=0)
    if not knots:
        scale = max(unit, math.sqrt(_RAREST_VALUE) * np.ptp(points) * (len(np.unique(points)) == 2))
        return means, np.array([[1 / scale]]), np.array([unit / scale])
    # Ramps from each knot to the next, which go on beyond the ends unless the curve is levelled.
    ramps = np.eye(len(means)) - np.eye(len(means), k=-1)
    ramps = ramps[:, 1:-1] if curve is Curve.LEVELLED else ramps
    ramps = ramps / ((inputs - means) @ ramps).std(axis=0).clip(1e-9 * unit)
    trend = ramps.sum(axis=1) if curve is Curve.LEVELLED else np.eye(len(means))[0] / unit
    block = np.column_stack([trend, ramps[:, 1:]])
    values = (inputs - means) @ block
    root = np.linalg.cholesky(values.T @ values / len(points) + 1e-3 * np.eye(block.shape[1]))
    scales = np.array([1, *[_BEND_SCALE] * (block.shape[1] - 1)])
    return means, block @ np.linalg.inv(root).T * scales, scales
