"""Odds ratios of a linear model with two classes.

A single weight seldom means anything: every level of a category has one, and a spline has several
for a column. So each ratio is a contrast between two values of a column, with the rest held fixed.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from collab_core.data.formats import UNKNOWN, ColumnFormat, Content
from collab_core.data.layout import round_number
from collab_core.data.moments import Moment
from collab_core.data.rows import Floats
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput

_Z = 1.96  # for intervals of 95%
_LARGEST_LOG = 700  # whose exponential is still a float
_UNITS = {Content.DATE: "days", Content.TIME: "hours"}
_Change = dict[int, float]  # to each input, by its place


@dataclass(frozen=True)
class OddsRatio:
    column: str
    contrast: str  # in words
    log: float
    standard_error: float | None

    @property
    def ratio(self) -> float:
        return _exp(self.log)

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.standard_error is None:
            return None
        return _exp(self.log - _Z * self.standard_error), _exp(self.log + _Z * self.standard_error)

    @property
    def strength(self) -> float:
        """How far from no effect the nearer end of its interval is."""
        return abs(self.log) - _Z * (self.standard_error or 0)


def odds_ratios(
    encoder: Encoder,
    log_odds: Floats,
    covariance: Floats | None,
    usual: Mapping[str, Moment],
    formats: Mapping[str, ColumnFormat],
) -> list[OddsRatio]:
    """Column by column, the strongest first. `log_odds` are for a unit of each input."""
    contrasts, found = _Contrasts(encoder, covariance, usual, formats), []
    for column, words, change in contrasts:
        places, amounts = list(change), np.array(list(change.values()))
        error = None
        if covariance is not None:
            error = math.sqrt(max(0, amounts @ covariance[np.ix_(places, places)] @ amounts))
        found.append(OddsRatio(column, words, float(amounts @ log_odds[places]), error))
    strongest = {its.column: its.strength for its in sorted(found, key=lambda its: its.strength)}
    return sorted(found, key=lambda its: (-strongest[its.column], its.column))


class _Contrasts:
    """The comparisons worth making in each column: their words, and what they do to the inputs."""

    def __init__(
        self,
        encoder: Encoder,
        covariance: Floats | None,
        usual: Mapping[str, Moment],
        formats: Mapping[str, ColumnFormat],
    ) -> None:
        self._encoder, self._covariance = encoder, covariance
        self._usual, self._formats = usual, formats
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
        if len(places) == 1:
            yield from ((f"{level} against any other", {at: 1.0}) for level, at in places.items())
            return
        reference = category.levels[self._best_measured(list(places.values()))]
        for level, place in places.items():
            if level != reference:
                yield f"{level} against {reference}", {place: 1.0, places[reference]: -1.0}

    def _best_measured(self, places: list[int]) -> int:
        """Usually the commonest level. A rare reference would widen every interval."""
        if self._covariance is None or len(places) == 2:
            return 0
        block = self._covariance[np.ix_(places, places)]
        of_differences = block.diagonal()[:, None] + block.diagonal() - 2 * block
        return int(of_differences.sum(axis=1).argmin())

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


def _exp(log: float) -> float:
    return math.exp(min(max(log, -_LARGEST_LOG), _LARGEST_LOG))
