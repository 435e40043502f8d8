"""monitor.html: each site's rate over time, against its limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from collab_core.data.days import day_of, day_text
from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.watch import Watched
from coordinator.monitor import wording
from coordinator.monitor.findings import Findings, SiteFinding, TargetFinding, Verdict
from coordinator.monitor.record import Counted
from coordinator.report.page import templates
from coordinator.report.scales import Scale
from coordinator.results.course import shown_time

_MOST_POINTS = 26  # so a year is drawn by the fortnight
_LEAST_ROWS = 100  # in a point, where there are enough for several. Fewer would only show chance.
_PLAIN_WORDS = {
    Verdict.BREACHED: "Over its limit",
    Verdict.UNKNOWN: "Not yet known",
    Verdict.HOLDS: "Within its limit",
}


class Point(NamedTuple):
    place: float  # from 0 to 1, along the time
    rate: float
    title: str


@dataclass(frozen=True)
class Chart:
    finding: TargetFinding
    points: Sequence[Point]
    ends: tuple[str, str]  # the first and the last day
    began: float | None  # places, as of points
    alarm: float | None


def render(findings: Findings) -> str:
    order = list(Verdict)
    sites = sorted(findings.sites, key=lambda s: (not s.has_alarm, order.index(s.verdict)))
    charts = {site.name: [c for its in site.targets if (c := _chart(site, its))] for site in sites}
    scales = {}  # the same at every site, so that they can be compared at a glance
    for target in findings.terms.aims.targets:
        own = (c for its in charts.values() for c in its if c.finding.target == target)
        highest = max([1.5 * target.limit, *(point.rate for c in own for point in c.points)])
        scales[target] = Scale(0, min(1, math.ceil(21 * highest) / 20))
    return (
        templates()
        .get_template("monitor.html.jinja")
        .render(
            findings=findings,
            sites=sites,
            charts=charts,
            scales=scales,
            text=wording,
            plain=_PLAIN_WORDS,
            checked=shown_time(findings.checked_at),
        )
    )


def _chart(site: SiteFinding, finding: TargetFinding) -> Chart | None:
    if not (history := site.record.counted[Watched.LABELS]):
        return None
    # Cohorts may all have come on one day, so they are spaced by their rows.
    times = [day_of(c.unit.last) if site.record.is_dated else c.unit.stop for c in history]
    start = day_of(history[0].unit.first) - 1 if site.record.is_dated else 0
    places = [(time - start) / (times[-1] - start) for time in times]

    def place_of(moment: str | None) -> float | None:
        later = (
            p for p, c in zip(places, history, strict=True) if moment and c.unit.last >= moment
        )
        return next(later, None)

    points, first = [], 0
    size = max(min(_LEAST_ROWS, site.rows / 4), site.rows / _MOST_POINTS)
    for last in range(len(history)):
        rows, to_come = (
            history[b].unit.stop - history[a].unit.stop + history[a].unit.rows * own
            for a, b, own in ((first, last, 1), (last, -1, 0))
        )
        if (rows >= size and to_come >= size / 2) or not to_come:
            points += _point(history[first : last + 1], finding, (places[first] + places[last]) / 2)
            first = last + 1
    ends = history[0].unit.first[:10], day_text(day_of(history[-1].unit.last))
    alarm = place_of(finding.breached_on if site.record.is_dated else finding.began)
    return Chart(finding, points, ends, place_of(finding.began), alarm)


def _point(units: Sequence[Counted], finding: TargetFinding, place: float) -> list[Point]:
    seen = sum((Confusion.of(counted.confusion) for counted in units), Confusion()).possible()
    if (rate := finding.target.metric.tally(seen).rate) is None:
        return []
    days = f"{units[0].unit.first[:10]} to {units[-1].unit.last[:10]}"
    return [Point(place, rate, f"{days}: {rate:.0%}, in {seen.rows:,} rows")]
