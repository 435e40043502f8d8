"""What each column of a linear model does to its score: a log odds ratio, or a difference.

A single weight seldom means anything: every level of a category has one, and a spline has several
for a column. So each effect is a contrast between two values of a column, with the rest held fixed.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from collab_core.data.formats import UNKNOWN, ColumnFormat, Content
from collab_core.data.layout import round_number
from collab_core.data.moments import Moment
from collab_core.data.site_input import SITE
from collab_core.learners.logistic.coefficients import Coefficients, Estimate, Flaw
from collab_core.models.encoder import CategoryInput, NumberInput
from coordinator.results.coefficients import SITE_TERM, baseline_of, levels_of

_UNITS = {Content.DATE: "days", Content.TIME: "hours"}
_Change = dict[int, float]  # to each input, by its place


@dataclass(frozen=True)
class Contrast:
    column: str
    words: str
    estimate: Estimate

    @property
    def clearness(self) -> float:
        """In standard errors, where it has one."""
        return abs(self.estimate.value) / (self.estimate.error or 1)


def contrasts_of(
    found: Coefficients, usual: Mapping[str, Moment], formats: Mapping[str, ColumnFormat]
) -> list[Contrast]:
    """Column by column, the clearest first, and the sites' own intercepts last."""
    every = (
        Contrast(column, words, found.along(change))
        for column, words, change in _Comparisons(found, usual, formats)
    )
    known = [its for its in every if its.estimate.flaw is not Flaw.ALIASED]
    clearest = {its.column: its.clearness for its in sorted(known, key=lambda its: its.clearness)}
    known.sort(key=lambda its: (its.column == SITE, -clearest[its.column], its.column))
    return [replace(its, column=SITE_TERM) if its.column == SITE else its for its in known]


class _Comparisons:
    """Those worth making in each column: their words, and what they do to the inputs."""

    def __init__(
        self, found: Coefficients, usual: Mapping[str, Moment], formats: Mapping[str, ColumnFormat]
    ) -> None:
        self._found, self._usual, self._formats = found, usual, formats
        self._encoder = encoder = found.encoder
        self._places = {name: place for place, name in enumerate(encoder.names)}
        self._knots: dict[str, dict[int, float]] = {}
        for place, hinge in enumerate(encoder.hinges, encoder.width - len(encoder.hinges)):
            self._knots.setdefault(hinge.column, {})[place] = hinge.knot

    def __iter__(self) -> Iterator[tuple[str, str, _Change]]:
        numbers = {number.column: number for number in self._encoder.numbers}
        for column in numbers | self._knots:
            compare = self._along_spline if column in self._knots else self._along_line
            yield from ((column, *contrast) for contrast in compare(column))
        for column in self._encoder.missing_flags:
            yield column, *self._if_missing(numbers.get(column, NumberInput(column)))
        for category in self._encoder.categories:
            yield from ((category.column, *contrast) for contrast in self._between_levels(category))

    def _along_line(self, column: str) -> Iterator[tuple[str, _Change]]:
        usual, found = self._usual.get(column, Moment()), self._formats.get(column, UNKNOWN)
        if usual.spread and usual.has_two_values:
            lower = math.floor(usual.mean)
            yield f"{lower + 1} against {lower}", self._moving(column, lower, lower + 1)
            return
        step = round_number(usual.spread or 1)
        unit = _UNITS.get(found.content or Content.NUMBER, found.unit)
        yield " ".join(f"per {step:,.12g} {unit} more".split()), self._moving(column, 0, step)

    def _along_spline(self, column: str) -> Iterator[tuple[str, _Change]]:
        """No one ratio describes a bent line, so a low and a high value each get their own."""
        usual, knots = self._usual.get(column, Moment()), list(self._knots[column].values())
        middle = usual.mean if usual.spread else float(np.mean(knots))
        spread = usual.spread or float(np.std(knots)) or 1
        digits = -math.floor(math.log10(spread / 2))
        low, middle, high = (round(middle + side * spread, digits) for side in (-1, 0, 1))
        for value in (low, high):
            words = f"{self._shown(column, value)} against {self._shown(column, middle)}"
            yield words, self._moving(column, middle, value)

    def _if_missing(self, number: NumberInput) -> tuple[str, _Change]:
        """A gap reads as the fill value, except that it turns off every hinge."""
        change = {self._places[number.column, "is missing"]: 1.0}
        if number.fill is None:
            return "missing against present", change
        for place, knot in self._knots.get(number.column, {}).items():
            change[place] = -max(number.fill - knot, 0)
        return "missing against the average", change

    def _between_levels(self, category: CategoryInput) -> Iterator[tuple[str, _Change]]:
        places = {level: self._places[category.column, f"= {level}"] for level in category.levels}
        baseline = baseline_of(category, self._found)
        for level in levels_of(category, self._found):
            if level != baseline:
                yield f"{level} against {baseline}", {places[level]: 1.0, places[baseline]: -1.0}
        is_lone = len(places) == 1 and category.column != SITE
        if is_lone or category.column in self._found.with_others:
            yield f"missing or rare against {baseline}", {places[baseline]: -1.0}

    def _moving(self, column: str, start: float, end: float) -> _Change:
        knots = self._knots.get(column, {})
        change = {place: max(end - k, 0) - max(start - k, 0) for place, k in knots.items()}
        if (column, "") in self._places:
            change[self._places[column, ""]] = end - start
        return change

    def _shown(self, column: str, value: float) -> str:
        if self._formats.get(column, UNKNOWN).content is Content.DATE:
            epoch = date(1970, 1, 1)
            if (date.min - epoch).days <= value <= (date.max - epoch).days:
                return (epoch + timedelta(value)).isoformat()
        return f"{value + 0:,.12g}"  # adding zero drops the sign of -0.0
