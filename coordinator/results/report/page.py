"""A result as a page. Every value goes through Jinja's escaping, so users' text stays text."""

import math
import platform
from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from collab_core.cli.output import printable
from collab_core.data.traits import Caveat
from collab_core.protocol.metrics import Metric
from collab_core.protocol.policy import Share
from collab_core.protocol.promises import what_is_proved, what_is_recoverable, what_leaves
from coordinator.results import wording as words
from coordinator.results.result import Result, SiteResult, Status

_MANY_SITES = 24  # beyond this, charts lead and the tables by site become an appendix
_MOST_ROUNDS = 14
_LIBRARIES = ("collab-pac", "numpy", "scipy", "scikit-learn", "grpcio")


@dataclass(frozen=True)
class _Axis:
    """One rate's chart, from 0 to `top`."""

    metric: Metric
    limit: float | None
    top: float

    def at(self, rate: float) -> str:
        return f"{100 * min(1, rate / self.top):.2f}%"

    def height(self, rate: float) -> str:
        return f"{100 * (1 - min(1, rate / self.top)):.2f}%"


@dataclass(frozen=True)
class _Rounds:
    """Rows first touched, by site and purpose, in each round or run of rounds."""

    names: list[str]
    rows: Counter[tuple[str, str, int]]

    def of(self, site: str, purpose: str = "train") -> list[int]:
        return [self.rows[site, purpose, i] for i in range(len(self.names))]

    def totals(self, purpose: str) -> list[int]:
        totals = [0] * len(self.names)
        for (_, its_purpose, i), rows in self.rows.items():
            totals[i] += rows * (its_purpose == purpose)
        return totals

    @property
    def most(self) -> int:
        return max((n for (_, purpose, _), n in self.rows.items() if purpose == "train"), default=0)


def render(result: Result, *, whole_page: bool = True) -> str:
    """Without `whole_page`, only the verdict and the sites, to embed in a notebook."""
    sent: Counter[str] = Counter()
    for charge in result.charges:
        sent[charge.site] += charge.bytes
    return _template().render(
        result=result,
        settings=result.settings,
        words=words,
        unbounded=[metric for metric in result.metrics if metric not in result.limits],
        whole_page=whole_page,
        sites=sorted(result.sites, key=lambda site: site.status is Status.CERTIFIED),
        many=len(result.sites) > _MANY_SITES,
        axes=[_axis(result, metric, limit) for metric, limit in result.limits.items()],
        worst_first=_worst_first,
        rounds=_rounds(result),
        sent=sent,
        disclosures=_disclosures(result),
        most_rows=max(1, *(site.bill.total for site in result.sites)),
        versions={"Python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
    )


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"n": "{:,}".format, "printable": printable}
    folder = files(__package__)
    environment.globals["style"] = folder.joinpath("report.css").read_text("utf-8")
    return environment.from_string(folder.joinpath("report.html.jinja").read_text("utf-8"))


def _axis(result: Result, metric: Metric, limit: float | None) -> _Axis:
    highest = max(limit or 0, *(site.bound(metric) or 0 for site in result.sites)) or 1
    step = 10 ** math.floor(math.log10(highest)) / 2
    return _Axis(metric, limit, min(1, round(step * (math.floor(1.1 * highest / step) + 1), 12)))


def _worst_first(sites: list[SiteResult], metric: Metric) -> list[SiteResult]:
    return sorted(sites, key=lambda s: (-(s.bound(metric) or 1), -(s.tally(metric).rate or 0)))


def _rounds(result: Result) -> _Rounds:
    last = max((charge.round for charge in result.charges), default=0)
    width = max(1, math.ceil(last / _MOST_ROUNDS))
    spans = [(first, min(last, first + width - 1)) for first in range(1, last + 1, width)]
    rows: Counter[tuple[str, str, int]] = Counter()
    for charge in result.charges:
        rows[charge.site, charge.purpose, max(0, charge.round - 1) // width] += charge.rows
    return _Rounds([f"{a}" if a == b else f"{a}-{b}" for a, b in spans], rows)


def _disclosures(result: Result) -> dict[tuple[str, str, str], list[str]]:
    """The sites, by what left them, what can be recovered from that, and what is proved."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for site in result.sites:
        if site.share:
            # A site that lent nothing has sent what a site that shares counts would.
            share, drafted = (
                site.share if site.bill.train else Share.COUNTS,
                Caveat.DRAFTED in site.caveats,
            )
            left = what_leaves(share, site.privacy)
            leaks = site.leaks_rows and share.sums
            recoverable = what_is_recoverable(share, site.privacy, leaks_rows=leaks)
            key = (
                left[0].upper() + left[1:],
                recoverable,
                what_is_proved(site.privacy, drafted=drafted),
            )
            groups.setdefault(key, []).append(site.name)
    return groups
