"""Where a site stands apart from the others, by more than chance and noise explain."""

import math
from collections.abc import Iterator, Mapping
from statistics import median_low
from typing import NamedTuple

from collab_core.data.moments import Moment
from collab_core.run.spreads import is_rescaled
from coordinator.describe.asking import Read
from coordinator.describe.figures import Figure, Line, Measure
from coordinator.results.numerals import amount

# From the middle site: in standard deviations for a mean, and in itself for a share.
_FAR_MEAN, _FAR_SHARE = 1.0, 0.25
_SURE = 3  # standard errors by which a gap must be over that


class Apart(NamedTuple):
    site: str
    line: Line
    words: str


def standing_apart(sites: Mapping[str, Read]) -> Iterator[Apart]:
    """Of a category, only one level is named."""
    named = set()
    for line in dict.fromkeys(line for its in sites.values() for line in its.figures):
        having = {name: its for name, its in sites.items() if line in its.figures}
        _, middle = median_low((its.figures[line].value, name) for name, its in having.items())
        compare = _means if line.measure is Measure.MEAN else _shares
        for name, its in having.items() if line.measure is not Measure.SD else ():
            if (name, line.column) not in named and (
                words := compare(line, its, having[middle], middle)
            ):
                named.add((name, line.column))
                yield Apart(name, line, f"At {name}, {words}")


def _means(line: Line, site: Read, middle: Read, its_name: str) -> str:
    ours, theirs = site.figures[line], middle.figures[line]
    spreads = [its.figures[Line(line.column, Measure.SD)] for its in (site, middle)]
    least = min(its.value + its.noise for its in spreads)
    error = math.hypot(
        _error(ours, spreads[0].value, site), _error(theirs, spreads[1].value, middle)
    )
    if abs(ours.value - theirs.value) <= _FAR_MEAN * least + _SURE * error:
        return ""
    words = (
        f"{line.column!r} averages {amount(ours.value)}, against {amount(theirs.value)} at "
        f"{its_name}."
    )
    moments = [
        Moment.of(its.rows, mean.value, max(spread.value, spread.noise))
        for its, mean, spread in zip((site, middle), (ours, theirs), spreads, strict=True)
    ]
    is_unit = min(ours.value, theirs.value) > 0 and is_rescaled(*moments)
    return f"{words} It may be in another unit." if is_unit else words


def _shares(line: Line, site: Read, middle: Read, its_name: str) -> str:
    ours, theirs = site.figures[line], middle.figures[line]
    error = math.hypot(_error(ours, 0.5, site), _error(theirs, 0.5, middle))
    if abs(ours.value - theirs.value) <= max(_FAR_SHARE, (_SURE + 1) * error):
        return ""
    what = repr(line.level) if line.measure is Measure.SHARE else "missing"
    return (
        f"{line.column!r} is {what} in {ours.value:.0%} of rows, against {theirs.value:.0%} at "
        f"{its_name}."
    )


def _error(figure: Figure, spread: float, site: Read) -> float:
    return math.hypot(figure.noise, spread / math.sqrt(site.rows))
