"""What a run of days shows about a rate, however often it is looked at.

docs/why-it-holds/guarantee.md says why both claims are true.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from collab_core.data.rows import Floats
from collab_core.outcomes.metrics import Confusion, Metric, Target
from collab_core.stats.bounds import Alternatives
from collab_core.stats.noisy_bounds import CountNoise, NoisyEvidence

# The shares of its evidence that each bettor stakes on a day being over the limit. Small stakes
# find a slight excess, or one under noise, and large ones find a gross one soon.
_BETS = np.array([0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.7, 0.9])
_LOWER_RATES = Alternatives(np.linspace(0.1, 0.95, 18), np.ones(18))
_NO_NOISE = 1e-6  # a scale that changes no evidence


@dataclass(frozen=True)
class Look:
    """The counts of one unit, and the noise that was added to them."""

    seen: Confusion
    noise: CountNoise
    continues: bool = False  # the cohort of the look before it
    starts_anew: bool = False  # its rows may have been in earlier looks


@dataclass(frozen=True)
class Breach:
    """Places among the looks."""

    alarm: int
    began: int  # an estimate


def first_breach(looks: Sequence[Look], target: Target, alpha: float, span: int) -> Breach | None:
    """While the rate is within its limit, the chance of one in `span` units is at most alpha."""
    evidence, factors = np.zeros(len(_BETS)), []
    for i, look in enumerate(looks):
        factors.append(_factors(look, target))
        # Each unit adds a stake of 1 on the trouble beginning there (Shiryaev and Roberts).
        evidence = (evidence * (not look.starts_anew) + (not look.continues)) * factors[-1]
        if evidence.mean() >= span / alpha:
            logs = np.log(np.array(factors)[::-1, evidence.argmax()].clip(1e-9))
            return Breach(i, i - int(logs.cumsum().argmax()))
    return None


def running_bound(looks: Sequence[Look], target: Target, alpha: float) -> float:
    """On the rate over all these looks' rows. The chance that it is ever too low is alpha."""
    if not looks:
        return 1.0
    noise = replace(looks[0].noise, scale=looks[0].noise.scale or _NO_NOISE)
    doses = sum((look.noise.scale / noise.scale) ** 2 for look in looks)
    evidence = NoisyEvidence(target.metric, _LOWER_RATES, target.limit, noise)
    return evidence.upper_bound(sum((look.seen for look in looks), Confusion()), doses, alpha)


def _factors(look: Look, target: Target) -> Floats:
    """For each bet, a number whose mean is at most 1 if the unit's rate is within the limit."""
    tally, limit = target.metric.tally(look.seen), target.limit
    # Under noise the rows that count are uncertain too, and all the unit's rows bound them.
    rows = look.seen.rows if look.noise.scale else tally.rows
    if not rows:
        return np.ones(len(_BETS))
    factors = 1 + _BETS * (tally.mistakes - limit * tally.rows) / (limit * rows)
    if not look.noise.scale:
        return np.asarray(factors)
    spread = _BETS * _noise_in_excess(look.noise, target.metric, limit) / (limit * rows)
    return np.asarray(factors.clip(0) / (1 + _mean_shortfall(1 - _BETS, spread)))


def _noise_in_excess(noise: CountNoise, metric: Metric, limit: float) -> float:
    tallies = map(metric.tally, noise.units)
    return noise.scale * math.hypot(*(its.mistakes - limit * its.rows for its in tallies))


def _mean_shortfall(least: Floats, spread: Floats) -> Floats:
    """A bound on how far noise takes a factor below 0, on average, from `least` without it.

    For any t > 0, max(u, 0) is at most exp(t u - 1) / t, and the noise is sub-Gaussian.
    """
    t = (least + np.sqrt(least**2 + 4 * spread**2)) / (2 * spread**2)
    return np.asarray(np.exp((t * spread) ** 2 / 2 - t * least - 1) / t)
