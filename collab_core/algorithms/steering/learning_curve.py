"""How fast a learner improves: from two fits on the same rows, or from a record of many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from collab_core.learners.groups.group_fit import Comparison
from collab_core.learners.groups.row_group import SMALL_FIT_SHARE

# What a curve's gain is believed to be before it is measured, and how far off that may be. A
# higher gain trains for longer, and a higher spread follows the measurement more.
_USUAL_GAIN, _USUAL_GAIN_SPREAD = 0.3, 0.4
# Over the rows, the variance of a gain from which rows a small fit got. Higher: it counts for less.
_SMALL_FIT_NOISE = 5
# How far a log error strays from any curve, for each e-fold back in size. Higher: estimates are
# fresher, and noisier.
_CURVE_MISFIT = 0.08
# The slowest power at which an error falls to its floor: as a rule, and before a site is given up.
# Higher: the floor is higher, and so there is less hope in more rows.
_SLOWEST_POWER, _OPTIMISTIC_POWER = 0.5, 1 / 3
_GAINS = np.linspace(-0.2, 2.8, 61)
_FASTEST_WITH_CHOICE = 2.0  # on random rows, an error falls at best as one over their number


@dataclass(frozen=True)
class LearningCurve:
    """Error against training size: a floor, plus a part that falls as a power of the size."""

    gain: float  # ln(error of a small fit / error of a large one)
    doubt: float  # the standard error of gain
    small: float = SMALL_FIT_SHARE  # the shares of the rows that those fits saw
    large: float = 1 - SMALL_FIT_SHARE
    slowest: float = _SLOWEST_POWER
    fastest: float = 1.0

    def factor(self, growth: float) -> float:
        """The error after multiplying the training rows by `growth`, over the error now."""
        gain = max(0.0, self.gain)
        power = min(self.fastest, max(self.slowest, gain / math.log(self.large / self.small)))
        small, large, ratio = self.small**-power, self.large**-power, math.exp(gain)
        falling = min(1.0, (ratio - 1) / max(1e-9, (small - 1) - ratio * (large - 1)))
        return float(1 - falling + falling * growth**-power)

    def cautious(self) -> "LearningCurve":
        """For crediting a gain that no test has shown yet."""
        return replace(self, gain=self.gain - self.doubt / 2)

    def optimistic(self) -> "LearningCurve":
        """The steepest curve that is still believable."""
        return replace(self, gain=max(0, self.gain) + 2 * self.doubt, slowest=_OPTIMISTIC_POWER)


def compared(found: Comparison | None, rows: int) -> LearningCurve:
    """The curve that two fits show, drawn toward the usual one as far as they are noisy."""
    if found is None:
        return LearningCurve(_USUAL_GAIN, _USUAL_GAIN_SPREAD / 2)
    reach = math.log(found.large / found.small) / math.log(1 / SMALL_FIT_SHARE - 1)
    usual, spread = reach * _USUAL_GAIN, reach * _USUAL_GAIN_SPREAD
    measured, variance = _gain_in(found, rows)
    trust = spread**2 / (spread**2 + variance)
    gain = usual + trust * (measured - usual)
    return LearningCurve(gain, math.sqrt(trust * variance), found.small, found.large)


def _gain_in(found: Comparison, rows: int) -> tuple[float, float]:
    """The measured gain, and its variance: from counting, and from which rows a small fit got."""
    measured = math.log((found.small_mistakes + 1) / (found.large_mistakes + 1))
    return measured, 1 / (found.large_mistakes + 1) + _SMALL_FIT_NOISE / rows


@dataclass(frozen=True)
class Judged:
    """The mistakes, on some random rows, of a fit to so many others."""

    rows: int
    mistakes: int
    fitted_on: float


@dataclass(frozen=True)
class Trend:
    """A curve through a record, and the error at its end, which is `worth` so many rows' count."""

    curve: LearningCurve
    error: float
    worth: float


def trend_of(record: Sequence[Judged], rows: int, first: Comparison | None, then: int) -> Trend:
    """Fits a curve through the record, and reads off the error of a fit to so many `rows`.

    Each count is of few rows. Taken alone, a lucky one would make the curve look steep too. The
    `first` comparison was made when there were `then` rows.
    """
    curves = [LearningCurve(gain, 0, fastest=_FASTEST_WITH_CHOICE) for gain in _GAINS]
    shares = np.array([min(1, its.fitted_on / rows) for its in record])
    counted, mistakes = np.array([(its.rows, its.mistakes) for its in record], dtype=float).T
    # No curve is quite right, and the less so the further back.
    misfit = (_CURVE_MISFIT * np.log(shares)) ** 2
    weights = 1 / (1 + (mistakes + 1) * misfit)
    counted, mistakes = counted * weights, mistakes * weights
    factors = np.array([[curve.factor(share) for share in shares] for curve in curves])
    exposures, in_all = factors @ counted, mistakes.sum() + 0.5
    logs = np.log(factors) @ mistakes - in_all * np.log(exposures)
    logs -= np.log1p(((_GAINS - _USUAL_GAIN) / _USUAL_GAIN_SPREAD) ** 2)  # long tails
    if first:
        measured, variance = _gain_in(first, then)
        small, large = first.small * then / rows, first.large * then / rows
        foretold = np.log([curve.factor(small) / curve.factor(large) for curve in curves])
        logs -= (measured - foretold) ** 2 / (variance + (_CURVE_MISFIT * math.log(small)) ** 2) / 2
    chances, errors = softmax(logs), in_all / exposures
    gain, error = float(chances @ _GAINS), min(0.9, float(chances @ errors))
    variance = error**2 / in_all + float(chances @ (errors - error) ** 2) / (1 - error)
    doubt = math.sqrt(chances @ (_GAINS - gain) ** 2)
    return Trend(replace(curves[0], gain=gain, doubt=doubt), error, error / variance)
