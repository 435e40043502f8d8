"""The outcome in which each person has an event after some time, or is last seen without it.

The hazards are proportional, and constant within each of a few intervals of time. So a person's
gradient is one bounded number: the events that the model expected of them, less those they had.

As classes, it says whether the event came by the horizon. Someone who was last seen before then is
censored, and a test takes them to be whatever the model did not predict.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from collab_core.base.errors import InputError, listing, require
from collab_core.base.spelling import fold
from collab_core.data.rows import MISSING_CODE, Bools, Coded, Floats, Ints, amounts_of
from collab_core.data.truths import truth_of
from collab_core.outcomes.calibration import Calibration, HazardCalibration, cumulative_hazards
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.outcome import LONGEST_SIDES, Aim, Outcome, Truth, require_one_kind

# Shares of the horizon at which a survey cuts time. Events often crowd at the start.
_SURVEY_TIMES = np.array([0.01, 0.025, 0.05, 0.1, 0.15, 0.22, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_INTERVALS = 8  # the most. More follow the curve more closely, from fewer events each.
_MOST_INTERVALS = 1_000
_MOST_EXPECTED = 8.0  # events of one person, which bounds the gradient
_OFFSETS = np.linspace(-5, 5, 101)  # in log hazard
_RAREST = 1e-4  # a risk, or an interval's share of it


@dataclass(frozen=True)
class Events(Classes):
    """The last of its two `names` is the event. A row's truth is its class's place, and its time.

    The last of the `times` is the horizon, and `curve` has the share of the horizon's cumulative
    hazard that has built up by each. A site states only its longest usual follow-up.
    """

    words, main_score = "the time to an event", 1

    times: tuple[float, ...] = (0.0,)
    curve: tuple[float, ...] = (1.0,)
    usual: float = 0.0  # the score of an average person

    @property
    def horizon(self) -> float:
        return self.times[-1]

    @property
    def identity(self) -> object:
        numbers = (*self.times, *self.curve, self.usual)
        return [self.words, self.names, [float(value).hex() for value in numbers]]

    @property
    def aim(self) -> Aim:
        return Aim(horizon=self.horizon, positive=self.names[-1])

    @property
    def summary(self) -> str:
        return f"{self.width} classes with follow-up to about {self.horizon:g}"

    def check(self) -> None:
        super().check()
        require(self.is_binary, "an event needs two classes")
        require(0 < len(self.times) == len(self.curve) <= _MOST_INTERVALS, "its curve lacks times")
        is_rising = all((np.diff(its, prepend=0) > 0).all() for its in (self.times, self.curve))
        is_finite = np.isfinite([*self.times, self.usual]).all()
        require(is_rising and is_finite and self.curve[-1] == 1, "its curve does not rise to 1")

    def aimed(self, aim: Aim) -> Self:
        aim.require_only(self, "horizon", "positive")
        if aim.horizon is None:
            raise InputError(
                "The sites have a --follow-up, so give --horizon: the time by which the risk is "
                f"judged, in the same unit. Follow-up reaches about {self.horizon:g}."
            )
        if aim.horizon > self.horizon:
            raise InputError(
                f"--horizon is {aim.horizon:g}, and follow-up reaches only about {self.horizon:g}. "
                "Give an earlier one, in the unit of the --follow-up column."
            )
        event = self._event(aim.positive)
        (other,) = set(self.names) - {event}
        return type(self)((other, event), (aim.horizon,))

    def _event(self, positive: str | None) -> str:
        if not self.is_binary:
            raise InputError(
                "With --follow-up, the label says whether the event happened, and the sites offer "
                f"{self.width} class(es): {listing(map(repr, self.names))}. Competing risks are "
                "not modelled, so join them into two in a --codebook. It can also name a rare one."
            )
        if positive is None and set(map(truth_of, self.names)) == {0, 1}:
            return next(filter(truth_of, self.names))
        for name in self.names:
            if positive is not None and fold(name) == fold(positive):
                return name
        raise InputError(
            "Set --positive to the class that means that the event happened: "
            f"{' or '.join(map(repr, self.names))}."
        )

    def truth(self, labels: Coded) -> Truth:
        return np.column_stack([labels.codes_in(self.names), amounts_of(labels)])

    def can_learn_from(self, truth: Truth) -> Bools:
        return np.asarray((truth[:, 0] != MISSING_CODE) & (truth[:, 1] >= 0))

    def built_up(self, times: Floats) -> Floats:
        """The share of the horizon's cumulative hazard that a person has had by each time."""
        return np.asarray(np.interp(times, [0, *self.times], [0, *self.curve]))

    def gradients(self, scores: Floats, truth: Truth) -> Floats:
        expected, observed = self._events(scores, truth)
        return expected - observed

    def longest_gradients(self, scores: Floats) -> Floats:
        return np.asarray(cumulative_hazards(scores).clip(1, _MOST_EXPECTED))

    def curvatures(self, scores: Floats, truth: Truth) -> Floats:
        return self._events(scores, truth)[0]

    def typical_curvature(self, scores: Floats) -> float:
        return float(-np.expm1(-cumulative_hazards(scores)).mean())

    def sides(self, scores: Floats, truth: Truth) -> tuple[Floats, Floats]:
        """Weighted so that no label makes them too long. Cutting only events would bias a risk."""
        weights = LONGEST_SIDES / np.hypot(1, cumulative_hazards(scores).clip(max=_MOST_EXPECTED))
        expected, observed = self._events(scores, truth)
        return expected * weights[:, None], observed * weights[:, None]

    def _events(self, scores: Floats, truth: Truth) -> tuple[Floats, Floats]:
        """Those that each person was expected to have while followed, and those that they had."""
        expected = cumulative_hazards(scores) * self.built_up(np.nan_to_num(truth[:, 1]))
        weights = self.can_learn_from(truth)[:, None]
        observed = (self._by_horizon(truth) == 1)[:, None]
        return expected.clip(max=_MOST_EXPECTED)[:, None] * weights, 1.0 * (observed & weights)

    def failures(self, scores: Floats, truth: Truth) -> Bools:
        return np.asarray(scores.argmax(axis=1) != self._by_horizon(truth))

    def classes_of(self, labels: Coded) -> Coded:
        return Coded(self.names, self._by_horizon(self.truth(labels)))

    def as_tested(self, scores: Floats, labels: Coded) -> Coded:
        known = self._by_horizon(self.truth(labels))
        return Coded(self.names, np.where(known == MISSING_CODE, scores.argmin(axis=1), known))

    def calibration(self, slope: float, offsets: tuple[float, ...]) -> Calibration:
        return HazardCalibration(slope, offsets)

    @property
    def label_bins(self) -> int:
        return self.profile_size(_SURVEY_TIMES)

    def bins_of(self, truth: Truth) -> Ints:
        return self._bins(truth, self.horizon * _SURVEY_TIMES)

    def class_shares(self, shares: Floats) -> Floats:
        events, survivors, _ = life_table(shares)
        return np.array([survivors, events.sum()])

    def censored_by(self, shares: Floats) -> dict[float, float]:
        """From a survey's bins: the share of people who were last seen before each time."""
        times = self.horizon * np.append(_SURVEY_TIMES, 1)
        return dict(zip(times.tolist(), life_table(shares)[2].cumsum().tolist(), strict=True))

    def informed(self, shares: Floats) -> Self:
        """With intervals that have about equal parts of the hazard."""
        built_up = hazards_of(shares).cumsum() + _RAREST * np.append(_SURVEY_TIMES, 1)
        ends = np.searchsorted(built_up, built_up[-1] * np.arange(1, _INTERVALS) / _INTERVALS)
        kept = np.unique([*ends, len(_SURVEY_TIMES)])
        times = (self.horizon * np.append(_SURVEY_TIMES, 1))[kept]
        usual = math.log(min(built_up[-1], _MOST_EXPECTED) / math.log(2))
        return self._with_curve(times, built_up[kept], usual)

    def first_scores(self, shares: Floats) -> Floats:
        return np.array([self.usual])

    def profile_edges(self, *, noisy: bool) -> Floats:
        return np.asarray(
            self.usual + np.linspace(-2, 1.5, 8) if noisy else np.linspace(-9, 4, 131)
        )

    def profile_cuts(self, *, noisy: bool) -> Floats:
        """Of time. Under noise there are only a few."""
        return np.array(self.times[1:-1:2] if noisy else self.times[:-1])

    def profile_size(self, cuts: Floats) -> int:
        return 2 * len(cuts) + 3

    def profile_bins(self, scores: Floats, truth: Truth, cuts: Floats) -> Ints:
        return self._bins(truth, cuts)

    def refined(self, counts: Floats, edges: Floats, cuts: Floats) -> tuple[Self, float]:
        """Those at most risk go first, so one person's hazard falls less than all together show."""
        observed, expected = life_table(counts)[0].sum(axis=1), self._expected(counts, edges, cuts)
        ratios = (observed.clip(0) + 1) / (expected.clip(0) + 1)
        steps = np.diff(self.curve, prepend=0) * ratios[np.searchsorted(cuts, self.times)]
        return self._with_curve(np.array(self.times), steps.cumsum(), self.usual), 1.0

    def offset(self, counts: Floats, edges: Floats, cuts: Floats) -> float:
        """That makes the expected events the observed ones."""
        observed = life_table(counts)[0].sum()
        expected = [self._expected(counts, edges + its, cuts).sum() for its in _OFFSETS]
        return float(np.interp(observed, np.maximum.accumulate(expected), _OFFSETS))

    def joined(self, others: Iterable[Outcome]) -> Self:
        outcomes: list[Events] = [self, *require_one_kind(Events, others)]
        names = {name for its in outcomes for name in its.names}
        longest = max(outcomes, key=lambda its: its.horizon)
        in_order = self.names if len(names) == self.width else tuple(sorted(names))
        return replace(self, names=in_order, times=longest.times, curve=longest.curve)

    def respelled(self, spelling: Callable[[str], str]) -> Self:
        return replace(self, names=tuple(map(spelling, self.names)))

    def _by_horizon(self, truth: Truth) -> Ints:
        """1 if the event came by then, 0 if it is known not to have, and otherwise MISSING_CODE."""
        places, times = truth.T
        has_event = (places == 1) & (times <= self.horizon)
        is_without = (places != MISSING_CODE) & (times >= self.horizon)
        return np.where(has_event, 1, np.where(is_without, 0, MISSING_CODE)).astype(np.int32)

    def _bins(self, truth: Truth, cuts: Floats) -> Ints:
        """As `life_table` reads them."""
        known, intervals = self._by_horizon(truth), np.searchsorted(cuts, truth[:, 1])
        others = np.where(known == 0, len(cuts) + 1, len(cuts) + 2 + intervals)
        return np.where(known == 1, intervals, others)

    def _expected(self, counts: Floats, edges: Floats, cuts: Floats) -> Floats:
        """The events in each interval, among those who were at risk in it."""
        hazards = cumulative_hazards(np.outer(middle_scores(edges), [0, 1]))
        lengths = np.diff(self.built_up(np.array([0, *cuts, self.horizon])))
        return np.asarray((_at_risk(counts) * -np.expm1(-np.outer(lengths, hazards))).sum(axis=1))

    def _with_curve(self, times: Floats, built_up: Floats, usual: float) -> Self:
        curve = tuple((built_up / built_up[-1]).tolist())
        return replace(self, times=tuple(times.tolist()), curve=curve, usual=usual)


def life_table(counts: Floats) -> tuple[Floats, Floats, Floats]:
    """The events in each interval, those who reach the horizon, and the censored in each."""
    intervals = len(counts) // 2
    return counts[:intervals], counts[intervals], counts[intervals + 1 :]


def hazards_of(counts: Floats) -> Floats:
    """Each interval's cumulative hazard, by the life-table form of Kaplan and Meier's estimate."""
    risks = life_table(counts)[0] / _at_risk(counts).clip(1e-9)
    return np.asarray(-np.log1p(-risks.clip(0, 1 - _RAREST)))


def _at_risk(counts: Floats) -> Floats:
    """In each interval. Those who are censored in it count for half."""
    events, survivors, censored = life_table(counts)
    return np.asarray(survivors + (events + censored)[::-1].cumsum(axis=0)[::-1] - censored / 2)


def middle_scores(edges: Floats) -> Floats:
    """Of the bins between some edges, and of one beyond each end."""
    widths = np.pad(np.diff(edges), 1, mode="edge")
    return np.asarray(np.append(edges, edges[-1] + widths[-1]) - widths / 2)
