"""The plots for a number or an event, from counts of the test rows. No row is known here."""

from collections.abc import Sequence
from dataclasses import dataclass

from collab_core.stats.agreement import Agreement
from collab_core.stats.agreement import Point as AgreementPoint
from collab_core.stats.survival import RiskGroup, Survival
from coordinator.report.curves import Plot, Point
from coordinator.report.scales import Scale

_CURVES, _CALIBRATION_GROUPS = 3, 8


@dataclass(frozen=True)
class NumberPlots:
    points: Sequence[AgreementPoint]
    plot: Plot


@dataclass(frozen=True)
class EventPlots:
    calibration: Sequence[RiskGroup]
    calibration_plot: Plot
    curves: Sequence[tuple[list[Point], list[Point]]]  # each group's, observed and predicted
    curve_plot: Plot


def plots_of(found: Agreement | Survival) -> NumberPlots | EventPlots:
    if isinstance(found, Agreement):
        points = found.points
        values = [x for its in points for x in (its.predicted, its.observed, *its.quartiles)] or [0]
        scale = Scale.covering(min(values), max(values))
        return NumberPlots(points, Plot(scale, scale))

    def over_time(risks: Sequence[float]) -> list[Point]:
        return [(0, 0), *zip(found.times.tolist(), risks, strict=True)]

    groups, few = found.groups(_CALIBRATION_GROUPS), found.groups(_CURVES)
    risks = Scale.covering(0, max(max(its.observed + its.predicted) for its in groups + few))
    curves = [(over_time(its.observed), over_time(its.predicted)) for its in few]
    times = Scale.covering(0, float(found.times[-1]))
    return EventPlots(groups, Plot(risks, risks), curves, Plot(times, risks))
