"""What noisy counts prove about a rate. docs/why-it-holds/guarantee.md says why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaln

from collab_core.data.rows import Floats
from collab_core.outcomes.metrics import Confusion, Metric, Tally
from collab_core.stats.bounds import Alternatives

# A look's noise takes half of (tilt * scale) squared from the evidence, and this caps that product.
# A higher value passes a flawless model in fewer rows, and needs more of them between looks.
_STEEPEST = 1.5
_REACH = 9  # in standard deviations; noise is further out with a chance under 1e-18
_GRID = np.union1d(np.geomspace(1e-4, 0.1, 400), np.arange(100, 1_000) / 1_000)


@dataclass(frozen=True)
class LookNoise:
    """What one look adds to a count: the noise of so many cells together."""

    scale: float
    cells: int

    @property
    def variance(self) -> float:
        return self.cells * self.scale**2

    @property
    def reach(self) -> int:
        return self.cells * math.ceil(_REACH * self.scale)

    @cached_property
    def chances(self) -> Floats:
        """Of each whole number from -`reach` to `reach`."""
        chances = np.ones(1)
        for _ in range(self.cells):
            values = np.arange(-(reach := self.reach // self.cells), reach + 1)
            odds = np.exp(-((values / self.scale) ** 2) / 2)
            chances = np.convolve(chances, odds / odds.sum())
        return chances


NO_NOISE = LookNoise(0, 0)


@dataclass(frozen=True)
class CountNoise:
    """Each look at a test adds noise of this scale to cells that stand for these counts."""

    scale: float
    units: Sequence[Confusion]

    def log_mgf(self, tilts: Floats) -> Floats:
        """A discrete Gaussian's is at most a normal's (Canonne, Kamath and Steinke, 2020)."""
        return (self.scale * tilts) ** 2 / 2

    def in_failures(self, metric: Metric) -> LookNoise:
        return LookNoise(self.scale, sum(metric.tally(unit).mistakes for unit in self.units))


class NoisyEvidence:
    """The exact test's evidence on the noisy counts, divided by what the noise adds on average.

    An alternative is kept as its tilt, the log odds ratio that it has at the limit. It is no
    steeper than the noise makes worthwhile.
    """

    def __init__(
        self, metric: Metric, alternatives: Alternatives, limit: float, noise: CountNoise
    ) -> None:
        rates = alternatives.ratios * limit
        tilts = np.log(alternatives.ratios) + math.log1p(-limit) - np.log1p(-rates)
        steepest = _STEEPEST / noise.scale
        self._tilts = -steepest * np.tanh(-tilts / steepest)
        self._log_weights = np.log(alternatives.weights / alternatives.weights.sum())
        self._metric, self._noise = metric, noise
        self._units = [unit for unit in noise.units if metric.tally(unit) != Tally()]

    def log_evidence(self, seen: Confusion, looks: float, limits: Floats) -> Floats:
        """If the rate is at least a limit, this ever reaches ln(1/alpha) with chance <= alpha."""
        per_hit = -np.log1p(limits[:, None] * np.expm1(self._tilts))

        def exponent(counts: Confusion) -> Floats:
            tally = self._metric.tally(counts)
            return np.asarray(tally.mistakes * self._tilts + tally.rows * per_hit)

        noise = sum(self._noise.log_mgf(exponent(unit)) for unit in self._units)
        return np.asarray(
            np.logaddexp.reduce(exponent(seen) - looks * noise + self._log_weights, axis=1)
        )

    def upper_bound(self, seen: Confusion, looks: float, alpha: float) -> float:
        """The least point of a fixed grid from which all the higher ones are rejected."""
        accepted = self.log_evidence(seen, looks, _GRID) < -math.log(alpha)
        return float(np.append(_GRID, 1.0)[np.flatnonzero(accepted).max(initial=-1) + 1])


def one_look_upper_bound(metric: Metric, seen: Confusion, noise: CountNoise, alpha: float) -> float:
    """As Clopper-Pearson's, where the rows are known and the mistakes add up noisy cells."""
    tally = metric.tally(seen)
    if noise.scale > tally.rows:
        return 1.0
    mistakes = np.arange(tally.rows + 1)
    added = noise.in_failures(metric)
    # The chance that noise takes each true count to the one that was seen, or lower.
    as_low = added.chances.cumsum()[
        (tally.mistakes - mistakes + added.reach).clip(0, 2 * added.reach)
    ]
    log_ways = -betaln(mistakes + 1, tally.rows - mistakes + 1) - math.log(tally.rows + 1)
    accepted, rejected = 0.0, 1.0
    for _ in range(30):
        b = (accepted + rejected) / 2
        chances = np.exp(log_ways + mistakes * math.log(b) + mistakes[::-1] * math.log1p(-b))
        accepted, rejected = (accepted, b) if chances @ as_low <= alpha else (b, rejected)
    return rejected
