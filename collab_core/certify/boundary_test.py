"""A pass-or-fail test of a site's error that uses all of its alpha."""

import math

import numpy as np
from scipy.special import bdtr, bdtrik

from collab_core.certify.site_tests import CHANCE_SOON, FEW_LOOKS, SequentialPlan
from collab_core.outcomes.metrics import ERROR, Confusion, Target
from collab_core.stats.boundaries import cheapest_boundary
from collab_core.stats.estimates import fewest_rows
from collab_core.stats.forecast import SCENARIO_WEIGHTS, Belief, chance_of_at_most, rows_to_pass
from collab_core.stats.noisy_bounds import NO_NOISE, LookNoise

_GROWTH = 1.12  # from one look to the next
_PATIENCES = 2  # after so many, rounded up to a power of two, a test has its last look
_ODDS_STEP, _WEIGHT_STEP = 1.1, 2.0
_PASSED_BY = 0.97  # of a test with few looks, by the last of those that it expects
_LATE_STEP = 2.0  # from each look to the next after that
_ALPHA_A_LOOK = 0.5  # about the share of alpha that one of them gets
_ALPHA_IF_FLAWLESS = 0.75  # and the most, for one that passes only with no mistake
_WORTH_ASKING = 0.15  # of its best chance, below which it skips one
_DOUBT, _LEAST_DOUBT = 0.5, 0.02  # over the sites: with few, their beliefs rest on few mistakes
# With noise, no look may be skipped, and each adds some. So there are fewer, and they begin later.
_NOISY_GROWTH, _FIRST_NOISY_LOOK = 1.25, 0.3  # the second is of the rows that it expects to need
_CHANCE_OVER_NOISE = 3  # in the variance of a look's count: less is lost to noise, more overshot
_LARGEST_SCALE = 20  # of noise, beyond which an exact boundary takes too long to draw
_MOST_MISTAKES = 20_000  # beyond this, an exact boundary takes too long to draw


class BoundaryTest:
    """Its boundary is fixed before its first row. A failure would waste `stake` rows."""

    def __init__(
        self,
        plan: SequentialPlan,
        target: Target,
        alpha: float,
        block: int,
        stake: int,
        sites: int,
        noise: LookNoise = NO_NOISE,
    ) -> None:
        self.seen, self.passed = Confusion(), False
        self._plan, self._belief = plan, plan.estimate.rates[0].belief
        self._noise, self._counts, self._looks = noise, Confusion(), 0  # as they came
        sizes = _look_sizes(fewest_rows(target, alpha), _last_look(plan), block)
        if noise.scale:
            sizes = _worth_their_noise(sizes, plan, alpha, noise)
        if plan.few_looks:
            sizes = _few_of(sizes, plan, alpha)
        stake = 2 ** max(stake, sizes[-1]).bit_length()
        self._boundary = cheapest_boundary(
            sizes,
            target.limit,
            alpha,
            _rounded(self._belief),
            stake,
            max(_LEAST_DOUBT, _DOUBT / sites),
            noise,
        )

    @staticmethod
    def suits(plan: SequentialPlan, noise: LookNoise, queries: int) -> bool:
        """Every row must count, or the looks could not be at sizes that are known beforehand."""
        first, *others = (rate.target for rate in plan.estimate.rates)
        is_short = 0 < _last_look(plan) * first.limit < _MOST_MISTAKES
        has_looks = not noise.scale or (noise.scale < _LARGEST_SCALE and queries > 2 * FEW_LOOKS)
        return first.metric.counts_all and is_short and has_looks and not others

    def add(self, seen: Confusion) -> None:
        self._counts, self._looks = self._counts + seen, self._looks + 1
        self.seen = self._counts.possible()
        if self._is_on_plan:
            self.passed |= self._boundary.passes(self._counts.mistakes, self._counts.rows)

    @property
    def _is_on_plan(self) -> bool:
        """With noise, the boundary holds only for just the looks that it was drawn for."""
        planned = [0, *self._boundary.sizes.tolist()][self._looks : self._looks + 1]
        return not self._noise.scale or planned == [self._counts.rows]

    def rows_wanted(self, looks: int) -> int:
        plan, boundary, scored = self._plan, self._boundary, self.seen.rows
        ahead = (boundary.sizes > scored) & (boundary.mistakes >= self._counts.mistakes)
        if self.passed or not (ahead.any() and self._is_on_plan):
            return 0
        more, spare = (
            boundary.sizes[ahead] - scored,
            boundary.mistakes[ahead] - self._counts.mistakes,
        )
        scenarios = self._belief.after(ERROR.tally(self.seen)).scenarios
        chances = chance_of_at_most(
            spare[:, None].astype(float), more[:, None].astype(float), scenarios
        )
        soon = chances[more <= max(plan.patience, more[0])].max()
        is_slow = plan.patience < plan.max_rows - scored and soon < CHANCE_SOON
        if scored and (chances.max() < plan.least_chance or is_slow):
            return 0
        if self._noise.scale:
            return int(boundary.sizes[self._looks]) - scored
        if plan.few_looks:
            return int(more[np.argmax(chances >= _WORTH_ASKING * chances.max())])
        # A look that will hardly pass is not worth its round trip.
        worthwhile = chances.max() * (0.04 if looks >= FEW_LOOKS else 1 / looks)
        step = int(more[np.argmax(chances >= worthwhile)])
        # But a model that is far worse than expected should be found out early.
        return (
            step
            if looks < FEW_LOOKS
            else int(more[more <= max(scored, more[0])].max(initial=0).clip(max=step))
        )


def _rounded(belief: Belief) -> Belief:
    """Sites that look alike can then share a boundary, which takes a while to draw."""
    odds = _ODDS_STEP ** round(math.log(belief.mistakes / belief.hits, _ODDS_STEP))
    mistakes = _WEIGHT_STEP ** round(math.log(belief.mistakes, _WEIGHT_STEP))
    return Belief(mistakes, mistakes / odds)


def _last_look(plan: SequentialPlan) -> int:
    return min(plan.max_rows, 2 ** int(_PATIENCES * plan.patience).bit_length())


def _look_sizes(fewest: float, most: int, block: int) -> tuple[int, ...]:
    steps = math.ceil(math.log(max(1, most / fewest), _GROWTH))
    sizes = np.ceil(fewest * _GROWTH ** np.arange(steps) / block).astype(int) * block
    last = max(block, most // block * block)
    return (*np.unique(sizes[sizes < last]).tolist(), last)


def _worth_their_noise(
    sizes: tuple[int, ...], plan: SequentialPlan, alpha: float, noise: LookNoise
) -> tuple[int, ...]:
    (rate,), last = plan.estimate.rates, sizes[-1]
    limit = rate.target.limit
    expected = float(rows_to_pass(min(rate.belief.mean, 0.8 * limit), limit, -math.log(alpha)))
    step = _CHANCE_OVER_NOISE * noise.variance / (limit * (1 - limit))
    kept, least = [], max(2 * step, _FIRST_NOISY_LOOK * expected)
    for size in (size for size in sizes if size + step <= last):
        if size >= least:
            kept.append(size)
            least = max(size + step, _NOISY_GROWTH * size / _GROWTH**0.5)
    return (*kept, last)


def _few_of(sizes: tuple[int, ...], plan: SequentialPlan, alpha: float) -> tuple[int, ...]:
    """Those by which the test has probably passed, and then long steps."""
    (rate,), rows = plan.estimate.rates, np.array(sizes)[:, None]
    limit, share = rate.target.limit, _ALPHA_A_LOOK * alpha
    most = np.floor(bdtrik(share, rows, limit)).clip(0)
    is_possible = bdtr(0, rows, limit) <= _ALPHA_IF_FLAWLESS * alpha
    passing = (bdtr(most, rows, rate.belief.scenarios) * is_possible) @ SCENARIO_WEIGHTS
    shares = _PASSED_BY * (1 - np.linspace(1, 0, plan.few_looks)[1:] ** 1.5)
    few = sorted({sizes[np.argmax(passing >= share * passing.max())] for share in shares})
    while few[-1] < sizes[-1]:
        beyond = [size for size in sizes if size > few[-1]]
        few.append(max([beyond[0], *(size for size in beyond if size <= _LATE_STEP * few[-1])]))
    return tuple(few)
