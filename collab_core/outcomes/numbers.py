"""The outcomes in which each row has a number: a prediction of it, or an interval for it.

A score is the number in a unit of its own, which is a little over half the spread of the residuals.
The loss is Huber's in that unit, so an outlier pulls no harder than any row that is far off. Its
gradients and curvatures are then as large as those of classes, and the same learners suit both.
"""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import ClassVar, Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.layout import round_number
from collab_core.data.rows import MISSING_CODE, Bools, Coded, Floats, Ints, Measured, amounts_of
from collab_core.outcomes.outcome import Aim, Outcome, Truth, require_one_kind

CURVATURE = 0.35  # of each row. Higher: less noise, and more rows count as outliers.
_UNITS_A_SPREAD = 1 / math.sqrt(CURVATURE)  # with which a gradient's variance is that curvature
_SPREADS_A_QUARTILE_GAP = 1 / 1.349  # as in a normal distribution
_LABEL_BINS = 20
_MOST_UNITS_A_RANGE = 150  # so that an exact profile of residuals spans the range, with room
WIDEST = 12  # in the log of an interval's width, either way
_LARGEST = 1e150


@dataclass(frozen=True)
class Numbers(Outcome):
    """A row fails if its prediction is off by more than the `tolerance`. Its truth is its number.

    A site states only `low` and `high`, the usual range. They bound no test.
    """

    names = tuple[str, ...](["prediction"])
    words = "a number"
    outputs: ClassVar[tuple[str, ...]] = ("prediction",)  # the columns that `predict` prints

    low: float
    high: float
    centre: float = 0.0
    unit: float = 1.0
    tolerance: float = 0.0
    reach: float = 1.0  # the longest gradient. A large one gives least squares.

    @property
    def identity(self) -> object:
        return [self.words, *(float(value).hex() for value in astuple(self))]

    @property
    def aim(self) -> Aim:
        return Aim(tolerance=self.tolerance)

    def check(self) -> None:
        require(all(abs(value) < _LARGEST for value in astuple(self)), "its scale is not finite")
        is_sound = self.low <= self.high and self.tolerance >= 0 and 1 <= self.reach <= 1_000
        require(is_sound and self.unit > 1 / _LARGEST, "its scale is none that a number can have")

    def aimed(self, aim: Aim) -> "Numbers":
        aim.require_only(self, "tolerance", "coverage")
        if aim.coverage:
            return Intervals(self.low, self.high)
        return replace(self, tolerance=aim.tolerance or 0.0)

    def truth(self, labels: Coded) -> Truth:
        return amounts_of(labels)

    def can_learn_from(self, truth: Truth) -> Bools:
        return np.asarray(~np.isnan(truth))

    def values(self, scores: Floats) -> Floats:
        """The predictions, in the label's own unit."""
        return np.asarray(self.centre + self.unit * scores[:, 0])

    def output(self, scores: Floats) -> Floats:
        return self.values(scores)[:, None]

    def gradients(self, scores: Floats, truth: Truth) -> Floats:
        residuals = np.nan_to_num(self.values(scores) - truth) / self.unit
        return np.asarray((CURVATURE * residuals).clip(-self.reach, self.reach))[:, None]

    def longest_gradients(self, scores: Floats) -> Floats:
        return np.full(len(scores), self.reach)

    def curvatures(self, scores: Floats, truth: Truth) -> Floats:
        return np.full((len(scores), 1), CURVATURE)

    def typical_curvature(self, scores: Floats) -> float:
        return CURVATURE

    def sides(self, scores: Floats, truth: Truth) -> tuple[Floats, Floats]:
        halves = (self.gradients(scores, truth) / 2).clip(-CURVATURE, CURVATURE)
        weights = self.can_learn_from(truth)[:, None]
        return (CURVATURE + halves) * weights, (CURVATURE - halves) * weights

    def failures(self, scores: Floats, truth: Truth) -> Bools:
        return np.asarray(~(abs(self.values(scores) - truth) <= self.tolerance))

    def predictions(self, scores: Floats) -> Coded:
        return Measured.of_numbers(self.values(scores))

    @property
    def label_bins(self) -> int:
        return len(self._label_cuts) + 1

    def bins_of(self, truth: Truth) -> Ints:
        return np.where(np.isnan(truth), MISSING_CODE, np.searchsorted(self._label_cuts, truth))

    def informed(self, shares: Floats) -> Self:
        """Without a tolerance, it takes a round number near the spread of the labels."""
        centre, spread = middle_and_spread(shares, self._label_cuts)
        tolerance = self.tolerance or round_number(spread)
        return replace(self, centre=centre, unit=self._unit_for(spread), tolerance=tolerance)

    def first_scores(self, shares: Floats) -> Floats:
        return np.zeros(1)

    def profile_edges(self, *, noisy: bool) -> Floats:
        return np.array([-2.0, -0.7, 0.7, 2, 4.5]) if noisy else np.sinh(np.linspace(-5, 5, 101))

    def profile_cuts(self, *, noisy: bool) -> Floats:
        """Of residuals: close together near 0, and far out for the outliers."""
        steps = np.linspace(-3, 3, 15) if noisy else np.linspace(-9, 9, 241)
        return np.asarray(self.unit * np.sinh(steps) * (0.8 if noisy else 0.1))

    def profile_size(self, cuts: Floats) -> int:
        return len(cuts) + 1

    def profile_bins(self, scores: Floats, truth: Truth, cuts: Floats) -> Ints:
        return np.searchsorted(cuts, truth - self.values(scores))

    def refined(self, counts: Floats, edges: Floats, cuts: Floats) -> tuple[Self, float]:
        spread = middle_and_spread(counts.sum(axis=1), cuts)[1]
        unit = min(self._unit_for(spread), 2 * self.unit)
        return replace(self, unit=unit), self.unit / unit

    def offset(self, counts: Floats, edges: Floats, cuts: Floats) -> float:
        return middle_and_spread(counts.sum(axis=1), cuts)[0] / self.unit

    def joined(self, others: Iterable[Outcome]) -> Self:
        outcomes: list[Numbers] = [self, *require_one_kind(Numbers, others)]
        low, high = min(its.low for its in outcomes), max(its.high for its in outcomes)
        return replace(self, low=low, high=high)

    def with_intervals(self) -> "Intervals":
        return Intervals(self.low, self.high, self.centre, self.unit)

    def _unit_for(self, spread: float) -> float:
        """Where nearly all labels are equal, their spread must not put the others out of reach."""
        return max(spread / _UNITS_A_SPREAD, (self.high - self.low) / _MOST_UNITS_A_RANGE)

    @property
    def _label_cuts(self) -> Floats:
        """Even ones, and closer ones toward zero, where a skewed label crowds."""
        length = self.high - self.low or max(1.0, abs(self.low))
        origin = min(max(0.0, self.low), self.high)
        steps = length / _LABEL_BINS * 0.4 ** np.arange(1, 5)
        even = np.linspace(self.low, self.low + length, _LABEL_BINS + 1)
        return np.unique([*even, *(origin + steps), *(origin - steps)])


@dataclass(frozen=True)
class Intervals(Numbers):
    """A row fails if its number is outside its interval, whose half is `unit` times exp(width).

    The prediction is fitted first, as for `Numbers`. Only the width is free here, and its loss is
    the gamma loss of the residual's size.
    """

    names = ("prediction", "width")
    words, outputs = "a number, with an interval", ("prediction", "lower", "upper")

    @property
    def free(self) -> int:
        return 1

    @property
    def aim(self) -> Aim:
        return Aim()

    @property
    def first_stage(self) -> Numbers:
        return Numbers(self.low, self.high, self.centre, self.unit, reach=self.reach)

    def halves(self, scores: Floats) -> Floats:
        """How far each row's interval reaches either side of its prediction."""
        return np.asarray(self.unit * np.exp(scores[:, 1].clip(-WIDEST, WIDEST)))

    def output(self, scores: Floats) -> Floats:
        return np.asarray(self.values(scores)[:, None] + np.outer(self.halves(scores), [0, -1, 1]))

    def gradients(self, scores: Floats, truth: Truth) -> Floats:
        sizes = np.nan_to_num(abs(self.values(scores) - truth) / self.halves(scores), nan=1)
        return np.asarray((CURVATURE * (1 - sizes)).clip(-self.reach))[:, None]

    def failures(self, scores: Floats, truth: Truth) -> Bools:
        values, halves = self.values(scores), self.halves(scores)
        return np.asarray(~((values - halves <= truth) & (truth <= values + halves)))


def widenings(*, noisy: bool) -> tuple[float, ...]:
    """Changes to a width to choose among: close together near none, and far out for small sites."""
    steps = np.linspace(-1.4, 3, 12) if noisy else np.linspace(-2.5, 3.5, 100)
    return tuple((0.2 * np.sinh(steps)).round(4).tolist())


def middles_of(cuts: Floats) -> Floats:
    """Of the bins between some cuts. The two beyond them count as their nearer cut."""
    return np.concatenate([cuts[:1], (cuts[1:] + cuts[:-1]) / 2, cuts[-1:]])


def middle_and_spread(counts: Floats, cuts: Floats) -> tuple[float, float]:
    """Of a histogram that may have noise: its median, and a spread that ignores the outliers."""
    running = np.maximum.accumulate(counts.cumsum()[:-1] / max(counts.sum(), 1e-9)).clip(0, 1)
    quantiles = np.interp(
        [0.05, 0.25, 0.5, 0.75, 0.95], running + 1e-9 * np.arange(len(cuts)), cuts
    )
    inner, outer = quantiles[3] - quantiles[1], quantiles[4] - quantiles[0]
    # Most labels may be equal, as days in intensive care are 0.
    spread = (inner * _SPREADS_A_QUARTILE_GAP + outer / 3.29) / 2
    return float(quantiles[2]), float(max(spread, np.diff(cuts).min() / 4))
