"""Exact tests of an error rate, with looks at sizes that are fixed beforehand.

A boundary gives the most mistakes that pass at each look. It is valid because `chance_to_cross` is
at most alpha. How it is drawn affects only the cost.

Where each look adds noise, counts are raised by the most that it could have taken away, so that
they only grow. A look then adds a binomial count plus that raised noise, and all else is the same.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from collab_core.data.rows import Floats, Ints
from collab_core.stats.forecast import SCENARIO_WEIGHTS, Belief
from collab_core.stats.noisy_bounds import NO_NOISE, LookNoise

_ANY_RATIO = np.linspace(0.05, 0.95, 10)  # of the limit, in case the belief is wrong
_SEARCHED, _HALVINGS = 8.0, 7  # the range of the log price, and how finely it is searched
_NEARLY = 0.9  # of alpha
_HUGE = 40  # a log likelihood ratio
_FAR = 9  # standard deviations


@dataclass(frozen=True, eq=False)
class Boundary:
    """A test passes once it has at most `mistakes[k]` in its first `sizes[k]` rows."""

    sizes: Ints
    raised: Ints  # those mistakes, as counts are raised
    noise: LookNoise = NO_NOISE

    @property
    def mistakes(self) -> Ints:
        return self.raised - self.noise.reach * np.arange(1, len(self.sizes) + 1)

    def passes(self, mistakes: int, rows: int) -> bool:
        return bool((self.mistakes[self.sizes == rows] >= mistakes).any())

    def chance_to_cross(self, rate: float) -> float:
        """It can only fall as the rate rises and, if there is no noise, as looks are skipped."""
        alive, least, crossed, before = np.ones(1), 0, 0.0, 0  # `alive` starts at `least` mistakes
        for looks, (size, most) in enumerate(
            zip(self.sizes.tolist(), self.raised.tolist(), strict=True), 1
        ):
            alive = np.convolve(alive, _added(size - before, rate, self.noise))
            passing = max(0, most + 1 - least)
            crossed += float(alive[:passing].sum())
            if not len(alive := alive[passing:]):
                break
            least, before = least + passing, size
            alive = _cut_short(alive, _far_above(size, rate) + 2 * looks * self.noise.reach - least)
        return crossed


@lru_cache(maxsize=256)
def cheapest_boundary(
    sizes: tuple[int, ...],
    limit: float,
    alpha: float,
    belief: Belief,
    stake: int,
    doubt: float,
    noise: LookNoise = NO_NOISE,
) -> Boundary:
    """The one with the fewest expected rows under a belief, if failing would waste `stake` rows.

    `doubt` is the odds that the belief is plain wrong.
    """
    design = _Design(sizes, limit, belief, stake, doubt, noise)
    strict, lax = design.priced_to(alpha)
    if noise.scale or strict.chance_to_cross(limit) > _NEARLY * alpha:
        return strict
    # The first count that passes takes alpha in large steps, so try it on either side of the step.
    starts = {tuple(b.mistakes[: np.argmax(b.mistakes >= 0) + 1].tolist()) for b in (strict, lax)}
    fitting = [
        s
        for s in sorted(starts)
        if Boundary(strict.sizes[: len(s)], np.array(s)).chance_to_cross(limit) < _NEARLY * alpha
    ]
    return max(
        [strict, *(design.priced_to(alpha, start)[0] for start in fitting)], key=design.saving
    )


class _Design:
    """Works back from the last look, with a price in rows on each unit of alpha that a pass takes.

    Savings are per unit of a count's chance at the limit, so one binomial law carries them back.
    """

    def __init__(
        self,
        sizes: tuple[int, ...],
        limit: float,
        belief: Belief,
        stake: int,
        doubt: float,
        noise: LookNoise,
    ) -> None:
        self._sizes, self._limit, self._stake, self._noise = sizes, limit, stake, noise
        rates = np.append(belief.scenarios, _ANY_RATIO * limit)
        weights = np.append(SCENARIO_WEIGHTS, np.full(len(_ANY_RATIO), doubt / len(_ANY_RATIO)))
        per_hit = np.log1p(-rates) - math.log1p(-limit)
        per_mistake = np.log(rates / limit) - per_hit
        self._likelihoods = []  # of each count at each look: under the belief, over at the limit
        for looks, size in enumerate(sizes, 1):
            counts = np.arange(-looks * noise.reach, math.ceil(limit * size) + 1)
            logs = size * per_hit + np.outer(counts, per_mistake)
            logs -= looks * noise.variance * per_mistake**2 / 2  # so that their mean stays 1
            self._likelihoods.append(np.exp(logs.clip(-_HUGE, _HUGE)) @ weights)

    def priced_to(self, alpha: float, start: tuple[int, ...] = ()) -> tuple[Boundary, Boundary]:
        """The two that lie just within alpha and just beyond it, and that `start` alike."""
        lax = math.log(self._sizes[0] / alpha) - _SEARCHED / 4
        while self._at(strict := lax + _SEARCHED, start).chance_to_cross(self._limit) > alpha:
            lax = strict
        for _ in range(_HALVINGS):
            middle = (lax + strict) / 2
            is_lax = self._at(middle, start).chance_to_cross(self._limit) > alpha
            lax, strict = (middle, strict) if is_lax else (lax, middle)
        return self._at(strict, start), self._at(lax, start)

    def saving(self, boundary: Boundary) -> float:
        first = self._back(0, tuple(boundary.raised.tolist()))[1]
        return float(self._before(0, first, 1)[0])

    def _at(self, log_price: float, start: tuple[int, ...]) -> Boundary:
        return Boundary(
            np.array(self._sizes), self._back(math.exp(log_price), start)[0], self._noise
        )

    def _back(self, price: float, start: tuple[int, ...]) -> tuple[Ints, Floats]:
        """The most mistakes that pass, and what each count saves at the first look over failing."""
        mistakes, saved = np.zeros(len(self._sizes), dtype=np.int64), np.zeros(0)
        for k in reversed(range(len(self._sizes))):
            likelihoods = self._likelihoods[k]
            going_on = np.zeros(len(likelihoods))
            if len(saved):
                step = self._sizes[k + 1] - self._sizes[k]
                going_on = (self._before(k + 1, saved, len(likelihoods)) - step * likelihoods).clip(
                    0
                )
            passing = self._stake * likelihoods - price
            is_sure = (passing > going_on) | (likelihoods > price)
            mistakes[k] = start[k] if k < len(start) else np.argmin(np.append(is_sure, False)) - 1
            saved = np.where(np.arange(len(passing)) <= mistakes[k], passing, going_on)
        return mistakes, saved

    def _before(self, k: int, saved: Floats, counts: int) -> Floats:
        """What so many counts at the look before the kth can expect to save at the kth."""
        chances = _added(
            self._sizes[k] - (self._sizes[k - 1] if k else 0), self._limit, self._noise
        )
        padded = np.append(saved, np.zeros(counts + len(chances)))[: counts + len(chances) - 1]
        return np.correlate(padded, chances)


@lru_cache(maxsize=1_024)
def _added(rows: int, rate: float, noise: LookNoise) -> Floats:
    """The chance of each raised count that a look at so many rows adds."""
    count = np.arange(rows + 1)
    ways = gammaln(rows + 1) - gammaln(count + 1) - gammaln(rows - count + 1)
    chances = np.exp(ways + count * math.log(rate) + (rows - count) * math.log1p(-rate))
    return np.convolve(_cut_short(chances, _far_above(rows, rate)), noise.chances)


def _far_above(rows: int, rate: float) -> int:
    return math.ceil(rows * rate + _FAR * (math.sqrt(rows * rate) + 1))


def _cut_short(chances: Floats, length: int) -> Floats:
    """Counts beyond the length are taken as lower ones, which can only raise a chance to cross."""
    if len(chances) <= (length := max(1, length)):
        return chances
    return np.append(chances[: length - 1], chances[length - 1 :].sum())
