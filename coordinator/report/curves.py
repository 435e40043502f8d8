"""Calibration, ROC and decision curves, from the sites' risk bins. No row is known here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from collab_core.stats.validation import RiskBin, Validation
from coordinator.report.scales import Scale

Point = tuple[float, float]
_Z = 1.96  # for intervals of 95%
_CALIBRATION_GROUPS = 10
_THRESHOLDS = 50
_FEWEST_BINS = 2


@dataclass(frozen=True)
class Plot:
    """Two axes."""

    across: Scale
    up: Scale

    def line(self, points: Sequence[Point]) -> str:
        """As SVG writes it, in a square of side 100."""
        return " ".join(
            f"{100 * self.across.share(x):.1f},{100 - 100 * self.up.share(y):.1f}"
            for x, y in points
        )


@dataclass(frozen=True)
class CalibrationPoint:
    predicted: float
    observed: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Curves:
    """Of all the validated sites' test rows together."""

    calibration: Sequence[CalibrationPoint]
    calibration_plot: Plot
    roc: Sequence[Point]
    roc_plot: Plot
    by_model: Sequence[Point]  # net benefit at each threshold
    for_all: Sequence[Point]  # the same, of acting on every row
    decision_plot: Plot

    @property
    def roc_area(self) -> float:
        false_alarms, hits = np.transpose(self.roc)
        return float(np.diff(false_alarms) @ (hits[1:] + hits[:-1]) / 2)


def curves_of(found: Validation) -> Curves | None:
    """None if there are too few bins to draw a curve through."""
    bins = _by_rising_risk(found.bins)
    if len(bins) < _FEWEST_BINS:
        return None
    calibration = [_calibration_point(group) for group in _in_equal_groups(bins)]
    highest = max(max(point.predicted, point.interval[1]) for point in calibration)
    risks, rates = Scale.covering(0, highest), Scale.covering(0, 1)

    # Past the riskiest group of rows, the bins cannot tell acting on some from acting on none.
    thresholds = Scale.covering(0, max(calibration[-1].predicted, found.observed_rate))
    tried = np.linspace(0, thresholds.high, _THRESHOLDS, endpoint=False).tolist()
    by_model = [(t, net_benefit(bins, t)) for t in tried]
    everyone = RiskBin(found.rows, sum(part.positives for part in bins), 1.0)
    for_all = [(t, net_benefit([everyone], t)) for t in tried]
    gains = Scale.covering(0, found.observed_rate)
    benefits = Scale(-gains.high / 5, gains.high, gains.ticks)
    return Curves(
        calibration,
        Plot(risks, risks),
        _roc(bins),
        Plot(rates, rates),
        _down_to(benefits.low, by_model),
        _down_to(benefits.low, for_all),
        Plot(thresholds, benefits),
    )


def net_benefit(bins: Sequence[RiskBin], threshold: float) -> float:
    """Of acting on each bin whose mean risk reaches the threshold (Vickers and Elkin)."""
    chosen = [part for part in bins if part.mean_predicted >= threshold]
    hits = sum(part.positives for part in chosen)
    false_alarms = sum(part.rows for part in chosen) - hits
    return (hits - false_alarms * threshold / (1 - threshold)) / sum(part.rows for part in bins)


def _by_rising_risk(bins: Sequence[RiskBin]) -> list[RiskBin]:
    """Bins of the same risk become one, since the model puts them in no order."""
    ordered = sorted(bins, key=lambda part: part.mean_predicted)
    return [_joined(list(tied)) for _, tied in groupby(ordered, lambda part: part.mean_predicted)]


def _joined(bins: Sequence[RiskBin]) -> RiskBin:
    rows = sum(part.rows for part in bins)
    risk = sum(part.rows * part.mean_predicted for part in bins) / rows
    return RiskBin(
        rows, sum(part.positives for part in bins), risk, sum(part.noise_variance for part in bins)
    )


def _in_equal_groups(bins: Sequence[RiskBin]) -> list[RiskBin]:
    groups: dict[int, list[RiskBin]] = {}
    before, rows = 0, sum(part.rows for part in bins)
    for part in bins:
        middle = (before + part.rows / 2) / rows
        groups.setdefault(int(_CALIBRATION_GROUPS * middle), []).append(part)
        before += part.rows
    return [_joined(group) for group in groups.values()]


def _calibration_point(group: RiskBin) -> CalibrationPoint:
    """With Wilson's interval, widened by the noise."""
    rate, padded = group.positives / group.rows, group.rows + _Z**2
    centre = (group.positives + _Z**2 / 2) / padded
    noise = group.noise_variance * (rate**2 + (1 - rate) ** 2)
    reach = _Z * math.sqrt(group.rows * rate * (1 - rate) + _Z**2 / 4 + noise) / padded
    return CalibrationPoint(
        group.mean_predicted, rate, (max(0, centre - reach), min(1, centre + reach))
    )


def _roc(bins: Sequence[RiskBin]) -> list[Point]:
    counts = [(part.rows - part.positives, part.positives) for part in reversed(bins)]
    running = np.cumsum([(0, 0), *counts], axis=0)
    return [(x, y) for x, y in (running / running[-1]).tolist()]


def _down_to(floor: float, points: Sequence[Point]) -> list[Point]:
    """A line that leaves the plot for good ends there, and does not run along its edge."""
    last = max(i for i, (_, y) in enumerate(points) if y >= floor)
    return list(points[: last + 2])
