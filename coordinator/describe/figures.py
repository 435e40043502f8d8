"""The figures of Table 1, from a site's sums, and for all the sites together."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from collab_core.data.rows import Floats

OTHER = "(other)"  # in place of a level, for those that no site names
# A mean needs so many standard deviations of noise in cells that are not missing.
_SURELY_THERE = 3


class Measure(StrEnum):
    ROWS = "rows"
    MISSING_SHARE = "missing_share"
    MEAN = "mean"
    SD = "sd"
    SHARE = "share"


class Line(NamedTuple):
    column: str
    measure: Measure
    level: str = ""


class Figure(NamedTuple):
    value: float
    noise: float = 0.0  # its standard deviation


Figures: TypeAlias = dict[Line, Figure]
ROWS = Line("", Measure.ROWS)


def of_number(
    column: str, cells: Floats, ends: tuple[float, float] | None, rows: int, noise: float
) -> Iterator[tuple[Line, Figure]]:
    """From its cells of `Moments`. A column with no range has too few values to describe."""
    gaps, total, squares = cells.tolist()
    yield Line(column, Measure.MISSING_SHARE), _share(gaps, rows, noise)
    present = rows - max(0, gaps)
    if ends is None or present < max(2, _SURELY_THERE * noise):
        return
    middle, half = sum(ends) / 2, (ends[1] - ends[0]) / 2
    mean, square, error = total / present, squares / present, noise / present
    mean_error = error * math.hypot(1, mean)
    yield (
        Line(column, Measure.MEAN),
        Figure(middle + half * min(1, max(-1, mean)), half * mean_error),
    )
    variance = max(0, square - mean**2) * present / (present - 1)
    variance_error = error * math.hypot(1, 2 * mean, square - 2 * mean**2)
    # Where the noise outweighs a variance, it is the noise's root that says how far off this is.
    sd_error = variance_error / math.sqrt(max(4 * variance, variance_error, 1e-300))
    yield Line(column, Measure.SD), Figure(half * math.sqrt(min(variance, 1.1)), half * sd_error)


def of_category(
    column: str, cells: Floats, levels: Sequence[str], rows: int, noise: float
) -> Iterator[tuple[Line, Figure]]:
    """A level's share is of all the rows, so the shares and the gaps add up to 1."""
    gaps, others, *named = cells.tolist()
    yield Line(column, Measure.MISSING_SHARE), _share(gaps, rows, noise)
    for level, count in zip(levels, named, strict=False):
        yield Line(column, Measure.SHARE, level), _share(count, rows, noise)
    if others > _SURELY_THERE * noise:
        yield Line(column, Measure.SHARE, OTHER), _share(others, rows, noise)


def _share(count: float, rows: int, noise: float) -> Figure:
    return Figure(min(1, max(0, count / rows)), noise / rows)


def together(sites: Mapping[str, Figures]) -> Figures:
    """Each site counts by the size of its table, however many of its rows were read."""
    found = {ROWS: Figure(sum(its[ROWS].value for its in sites.values()))}
    having: defaultdict[Line, list[Figures]] = defaultdict(list)
    for figures in sites.values():
        for line in figures:
            having[line].append(figures)
    for line, those in having.items():
        if line.measure in (Measure.MISSING_SHARE, Measure.SHARE):
            read = [its for its in sites.values() if len(its) > 1] if line.level == OTHER else those
            found[line] = _mean((its.get(line, Figure(0)), its[ROWS].value) for its in read)
        elif line.measure is Measure.MEAN:
            found[line], found[Line(line.column, Measure.SD)] = _mean_and_sd(line.column, those)
    return found


def _mean_and_sd(column: str, sites: Sequence[Figures]) -> tuple[Figure, Figure]:
    gaps, means, sds = (
        [site.get(Line(column, its), Figure(0)) for site in sites]
        for its in (Measure.MISSING_SHARE, Measure.MEAN, Measure.SD)
    )
    counts = [max(2, s[ROWS].value * (1 - its.value)) for s, its in zip(sites, gaps, strict=True)]
    mean, squares, variance_of_squares = _mean(zip(means, counts, strict=True)), 0.0, 0.0
    for count, its_mean, sd in zip(counts, means, sds, strict=True):
        apart = its_mean.value - mean.value
        squares += (count - 1) * sd.value**2 + count * apart**2
        noise = math.hypot(max(sd.value, sd.noise / 2) * sd.noise, apart * its_mean.noise)
        variance_of_squares += (2 * count * noise) ** 2
    freedom = sum(counts) - 1
    spread, error = math.sqrt(squares / freedom), math.sqrt(variance_of_squares) / freedom
    return mean, Figure(spread, error / math.sqrt(max(4 * spread**2, error, 1e-300)))


def _mean(weighted: Iterable[tuple[Figure, float]]) -> Figure:
    parts = list(weighted)
    total = sum(weight for _, weight in parts)
    return Figure(
        sum(its.value * weight for its, weight in parts) / total,
        math.hypot(*(its.noise * weight for its, weight in parts)) / total,
    )
