"""Guesses at a model's error and at the cost of testing it. No claim rests on them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri, rel_entr

from collab_core.data.rows import Floats
from collab_core.outcomes.metrics import Tally
from collab_core.stats.bounds import Alternatives

_SCORES = np.linspace(-3.5, 3.5, 29)
# A belief is a row of scenarios, its quantiles at these normal scores, with these probabilities.
SCENARIO_WEIGHTS: Floats = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()

_FALLBACK_RATIOS = np.linspace(0.05, 0.95, 10)
_FALLBACK_WEIGHT = 0.05
_NEAR = 0.8  # of epsilon; a test of an error above this is seldom run to its end
_MIXING_COST = 0.3  # the evidence that a test loses by not knowing the true error
LAST_LOOK_SHARE = 0.85  # of alpha, where a test ends in a look at a fixed number of rows


@dataclass(frozen=True)
class Belief:
    """A beta distribution over an error rate."""

    mistakes: float
    hits: float

    @property
    def mean(self) -> float:
        return self.mistakes / (self.mistakes + self.hits)

    @cached_property
    def scenarios(self) -> Floats:
        quantiles: Floats = betaincinv(self.mistakes, self.hits, ndtr(_SCORES))
        return quantiles.clip(1e-12, 1 - 1e-12)

    def chance_below(self, limit: float) -> float:
        return float((self.scenarios < limit) @ SCENARIO_WEIGHTS)

    def after(self, tally: Tally) -> "Belief":
        hits = max(0, tally.rows - tally.mistakes)  # with noise, a part can exceed its whole
        return Belief(self.mistakes + tally.mistakes, self.hits + hits)

    def alternatives(self, epsilon: float) -> Alternatives:
        """A test that is quickest, on average, where this belief expects the error to be."""
        ratios = self.scenarios / epsilon
        # Evidence that is lost by mixing costs more rows where each row brings less.
        weights = SCENARIO_WEIGHTS / evidence_per_row(ratios.clip(max=_NEAR) * epsilon, epsilon)
        useful = ratios < _FALLBACK_RATIOS[-1]
        fallback = np.full(len(_FALLBACK_RATIOS), _FALLBACK_WEIGHT / len(_FALLBACK_RATIOS))
        return Alternatives(
            np.append(ratios[useful], _FALLBACK_RATIOS),
            np.append(weights[useful] / weights.sum(), fallback),
        )


def evidence_to_pass(alpha: float) -> float:
    return -math.log(alpha) + _MIXING_COST


def evidence_per_row(errors: Floats | float, epsilon: float) -> Floats:
    """KL(error, epsilon), or next to nothing where the error is not below epsilon."""
    below = np.minimum(errors, epsilon)
    return np.asarray(rel_entr(below, epsilon) + rel_entr(1 - below, 1 - epsilon)).clip(1e-15)


def rows_to_pass(errors: Floats | float, epsilon: float, evidence: float) -> Floats:
    return evidence / evidence_per_row(errors, epsilon)


def expected_rows(scenarios: Floats, epsilon: float, evidence: float, limits: Floats) -> Floats:
    """For each row of scenarios, the mean length of a test that is cut off at its limit."""
    lengths = np.minimum(rows_to_pass(scenarios, epsilon, evidence), limits[:, None])
    return lengths @ SCENARIO_WEIGHTS


def chance_to_pass(scenarios: Floats, epsilon: float, evidence: float, limits: Floats) -> Floats:
    """For each row of scenarios, the chance of gathering the evidence within its limit."""
    rows = limits[:, None].clip(1e-9)
    errors = scenarios.clip(1e-12, epsilon * (1 - 1e-6))
    spread = np.sqrt(errors * (1 - errors)) * log_odds_gap(errors, epsilon)
    margin = (rows * evidence_per_row(errors, epsilon) - evidence) / (spread * np.sqrt(rows))
    possible = limits * -math.log1p(-epsilon) >= evidence - _MIXING_COST
    return np.asarray(ndtr(margin) @ SCENARIO_WEIGHTS * possible)


def chance_at_last_look(
    scenarios: Floats, epsilon: float, evidence: float, limits: Floats
) -> Floats:
    """As `chance_to_pass`, for one look at just so many rows."""
    most = most_mistakes(
        limits[:, None], epsilon, LAST_LOOK_SHARE * math.exp(_MIXING_COST - evidence)
    )
    return chance_of_at_most(most, limits[:, None], scenarios) * (most[:, 0] >= 0)


def most_mistakes(rows: Floats, epsilon: float, alpha: float) -> Floats:
    """About the most with which a test of so many rows passes."""
    return np.asarray(rows * epsilon + ndtri(alpha) * np.sqrt(rows * epsilon * (1 - epsilon)) - 1)


def chance_of_at_most(mistakes: Floats, rows: Floats, scenarios: Floats) -> Floats:
    errors, rows = scenarios.clip(1e-12, 1 - 1e-12), rows.clip(1e-9)
    margin = (mistakes + 0.5 - rows * errors) / np.sqrt(rows * errors * (1 - errors))
    return np.asarray(ndtr(margin) @ SCENARIO_WEIGHTS)


def log_odds_gap(errors: Floats, epsilon: float) -> Floats:
    """The evidence that one mistake costs."""
    return np.log(epsilon * (1 - errors) / (errors * (1 - epsilon)))
