"""Exact tests of an error rate, with looks at sizes that are fixed beforehand.

A boundary gives the most mistakes that pass at each look. It is valid because `chance_to_cross` is
at most alpha. How it is drawn affects only the cost.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from collab_core.data.rows import Floats, Ints
from collab_core.stats.forecast import SCENARIO_WEIGHTS, Belief, evidence_per_row

_ANY_RATIO, _ANY_WEIGHT = np.linspace(0.05, 0.95, 10), 0.002  # in case the belief is wrong
_SEARCHED, _HALVINGS = 5.0, 8  # the range of the log threshold, and how finely it is searched
_FAR = 9  # standard deviations


@dataclass(frozen=True, eq=False)
class Boundary:
    """A test passes once it has at most `mistakes[k]` in its first `sizes[k]` rows."""

    sizes: Ints
    mistakes: Ints

    def passes(self, mistakes: int, rows: int) -> bool:
        return bool((self.mistakes[self.sizes == rows] >= mistakes).any())

    def chance_to_cross(self, rate: float) -> float:
        """It can only fall as the rate rises, and as looks are skipped."""
        alive, least, crossed, before = np.ones(1), 0, 0.0, 0  # `alive` starts at `least` mistakes
        for size, most in zip(self.sizes.tolist(), self.mistakes.tolist(), strict=True):
            alive = np.convolve(alive, _binomial(size - before, rate))
            passing = max(0, most + 1 - least)
            crossed += float(alive[:passing].sum())
            if not len(alive := alive[passing:]):
                break
            least, before = least + passing, size
            alive = _cut_short(alive, _far_above(size, rate) - least)
        return crossed


@lru_cache(maxsize=256)
def cheapest_boundary(
    sizes: tuple[int, ...], limit: float, alpha: float, belief: Belief, stake: int
) -> Boundary:
    """It spends alpha where that saves the most rows, if failing would waste `stake` of them.

    So it passes where the rates under the limit are likelier than the limit by some ratio, each
    weighed by the rows that more evidence would cost. At the last look, that is the stake.
    """
    rows, is_below = np.array(sizes), belief.scenarios < 0.99 * limit
    rates = np.append(belief.scenarios[is_below], _ANY_RATIO * limit)
    chances = np.append(SCENARIO_WEIGHTS[is_below], np.full(len(_ANY_RATIO), _ANY_WEIGHT))
    worth = np.tile(np.minimum(1 / evidence_per_row(rates, limit), stake / 3), (len(rows), 1))
    if len(rows) > 1:  # where looks are far apart, missing one costs the step to the next
        worth[:-1] = np.maximum(worth[:-1], np.diff(rows)[:, None])
    worth[-1] = max(stake, worth.max())
    per_hit = np.log1p(-rates) - math.log1p(-limit)
    per_mistake = per_hit - np.log(rates / limit)
    flawless = np.log(chances * worth / (chances * worth[0]).sum()) + np.outer(rows, per_hit)

    def at(threshold: float) -> Boundary:
        most = ((flawless - threshold) / per_mistake).max(axis=1)
        for _ in range(3):  # Newton's method
            terms = np.exp(flawless - threshold - np.outer(most, per_mistake))
            most += np.log(terms.sum(axis=1)) * terms.sum(axis=1) / (terms @ per_mistake)
        return Boundary(rows, np.floor(most).clip(-1, limit * rows).astype(np.int64))

    lax = -math.log(alpha) - _SEARCHED / 2
    while at(strict := lax + _SEARCHED).chance_to_cross(limit) > alpha:
        lax = strict
    for _ in range(_HALVINGS):
        middle = (lax + strict) / 2
        lax, strict = (
            (middle, strict) if at(middle).chance_to_cross(limit) > alpha else (lax, middle)
        )
    return at(strict)


@lru_cache(maxsize=1_024)
def _binomial(rows: int, rate: float) -> Floats:
    count = np.arange(rows + 1)
    ways = gammaln(rows + 1) - gammaln(count + 1) - gammaln(rows - count + 1)
    chances = np.exp(ways + count * math.log(rate) + (rows - count) * math.log1p(-rate))
    return _cut_short(chances, _far_above(rows, rate))


def _far_above(rows: int, rate: float) -> int:
    return math.ceil(rows * rate + _FAR * (math.sqrt(rows * rate) + 1))


def _cut_short(chances: Floats, length: int) -> Floats:
    """Counts beyond the length are taken as lower ones, which can only raise a chance to cross."""
    if len(chances) <= (length := max(1, length)):
        return chances
    return np.append(chances[: length - 1], chances[length - 1 :].sum())
