"""Where a model's mistakes probably lie, and the wager that suits that. No claim rests on it.

A row's stratum is its sureness: the lead of its likeliest class, in log odds.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, ndtr, ndtri, softmax

from collab_core.data.rows import Floats, Ints
from collab_core.outcomes.metrics import Confusion, Fate
from collab_core.stats.forecast import Belief
from collab_core.stats.wagers import Wager

EDGES: Floats = np.array([0.3, 0.7, 1.2, 1.8, 2.5, 3.3, 4.3])
_MIDDLES = np.append((np.append(0, EDGES[:-1]) + EDGES) / 2, EDGES[-1] + 1.5)
# A stratum's rate of mistakes is taken to fall along a logistic curve to a floor.
_FLOORS, _SLOPES = (
    its.ravel() for its in np.meshgrid(np.geomspace(0.002, 0.25, 16), np.geomspace(0.3, 4, 16))
)
_CURVES = _FLOORS[:, None] + (1 - 2 * _FLOORS[:, None]) * expit(-np.outer(_SLOPES, _MIDDLES))
_SLOPE_SPREAD, _USUAL_FLOOR = 0.25, 0.25  # of the prior; the floor is a share of the error
# The rows that a guess is worth: at the strata's sizes, and at one's rate. Higher: less chance
# is followed, and fewer real differences.
_GUESSED_SIZES, _GUESSED_RATE = 20, 10
_NEAR = 0.78  # of the limit. No wager is made for a higher error. Higher: smaller bets.
# What touching a row costs, in labels. Higher: fewer rows are used up, and more are labelled.
_PRICE_OF_A_ROW = 0.015
_TOP_CHANCES = np.geomspace(0.2, 12, 14)  # of the most doubtful stratum, before it is cut to 1
_LEAST_CHANCE = 0.02
_BETS = np.geomspace(0.02, 0.9, 40)  # as shares of the bet that could lose all


class Design(NamedTuple):
    """A wager, with what it should give for each row that is looked at."""

    wager: Wager
    labels: float
    evidence: float


@dataclass(frozen=True, eq=False)
class Doubt:
    """For each stratum: its share of the rows, and its rate of mistakes."""

    shares: Floats
    rates: Floats

    @classmethod
    def after(cls, counts: Ints, before: Belief) -> Self:
        """From counts by stratum and Fate, and a belief about the error from other rows."""
        shares = counts.sum(axis=1) + _GUESSED_SIZES * _calibrated_shares(before.mean)
        shares = shares / shares.sum()
        errors = _CURVES @ shares
        logs = np.log(_CURVES) @ counts[:, Fate.WRONG] + np.log1p(-_CURVES) @ counts[:, Fate.RIGHT]
        logs += before.mistakes * np.log(errors) + before.hits * np.log1p(-errors)
        logs -= (np.log(_SLOPES) / _SLOPE_SPREAD) ** 2 / 2 + _FLOORS / before.mean / _USUAL_FLOOR
        return cls(shares, softmax(logs) @ _CURVES)

    def estimate(self, counts: Ints) -> tuple[float, Confusion]:
        """The error by these counts, and the plain test that would be as sure of it."""
        labelled = counts[:, Fate.RIGHT :].sum(axis=1)
        guessed = _GUESSED_RATE / (1 + labelled)  # only keeps an empty stratum from counting as 0
        error = float(
            self.shares @ ((counts[:, Fate.WRONG] + guessed * self.rates) / (labelled + guessed))
        )
        variance = self.shares**2 @ (self.rates * (1 - self.rates) / (labelled + 1))
        usual = self.shares @ self.rates
        rows = min(int(counts.sum()), round(usual * (1 - usual) / variance))
        return error, Confusion(rows, round(error * rows))

    def design(self, limit: float, evidence: float, room: float) -> Design:
        """The cheapest way to gather that evidence, if possible within so many rows."""
        rates = self.rates * min(1, _NEAR * limit / float(self.shares @ self.rates))
        hardest = _hardest_to_refute(rates, self.shares, limit)
        need = hardest * (1 - hardest) / (hardest - rates)  # for labels, in each stratum
        need /= need.max()
        designs = [
            self._best_bet(Wager(limit, 0, hardest, (top * need).clip(_LEAST_CHANCE, 1)), rates)
            for top in _TOP_CHANCES
        ]
        roomy = [its for its in designs if evidence <= room * its.evidence]
        if not roomy:
            return max(designs, key=lambda its: its.evidence)
        return min(roomy, key=lambda its: (its.labels + _PRICE_OF_A_ROW) / its.evidence)

    def _best_bet(self, wager: Wager, rates: Floats) -> Design:
        chances = wager.chances
        fates = np.column_stack([1 - chances, 0 * rates, chances * (1 - rates), chances * rates])
        bets = _BETS / -wager.payoffs.min()
        gains = np.log1p(np.outer(bets, wager.payoffs)) @ (self.shares[:, None] * fates).ravel()
        wager = replace(wager, bet=float(bets[gains.argmax()]))
        return Design(wager, float(self.shares @ chances), max(1e-9, float(gains.max())))


def _calibrated_shares(error: float) -> Floats:
    """Of a calibrated model with that error, if each class's log odds are normal."""
    gap = -float(ndtri(np.clip(error, 1e-3, 0.45)))
    within = ndtr(EDGES / (2 * gap) - gap) - ndtr(-EDGES / (2 * gap) - gap)
    return np.asarray(np.diff(within, prepend=0, append=1))


def _hardest_to_refute(rates: Floats, shares: Floats, limit: float) -> Floats:
    """Rates whose mean is the limit, and that a label tells from ours as well in every stratum."""
    angles, steps = np.arcsin(np.sqrt(rates)), np.geomspace(1e-4, np.pi / 2, 80)

    def raised(step: Floats) -> Floats:
        return np.asarray(np.sin(np.add.outer(step, angles).clip(max=1.55)) ** 2)

    return raised(np.asarray(np.interp(limit, raised(steps) @ shares, steps)))
