"""One fixed model's test at one site: how many rows to score next, and what they prove."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from collab_core._models.model import Model
from collab_core._queries import Tally
from collab_core._stats.bounds import fixed_size_upper_bound
from collab_core._stats.forecast import Belief, chance_to_pass

# A test goes on while it has these chances of passing: within its patience, and at all.
_CHANCE_SOON, _CHANCE_EVER = 0.4, 0.1


class Trial(Protocol):
    tally: Tally

    def rows_wanted(self) -> int:
        """How many more rows to score. Zero ends the trial."""

    def bound(self) -> float:
        """An upper bound on the error, wrong with probability at most the trial's alpha."""


@dataclass(frozen=True)
class SequentialPlan:
    """Test until the model passes or is unlikely to. These fields affect only the cost."""

    model: Model
    belief: Belief
    max_rows: int
    patience: int  # give up when a pass within this many more rows is unlikely
    min_rows: int = 0  # but not before this many, which make a failed test's bound useful


@dataclass(frozen=True)
class FixedPlan:
    """Score this many rows once, for the tightest bound that they allow."""

    model: Model
    rows: int


class SequentialTrial(Trial):
    def __init__(self, plan: SequentialPlan, epsilon: float, alpha: float) -> None:
        self.tally = Tally()
        self._plan, self._epsilon, self._alpha = plan, epsilon, alpha
        self._mixture = plan.belief.mixture(epsilon)

    @property
    def passed(self) -> bool:
        return self._shortfall() <= 0

    def bound(self) -> float:
        bound = self._mixture.upper_bound(self.tally, self._alpha)
        return min(bound, self._epsilon) if self.passed else bound

    def rows_wanted(self) -> int:
        plan, shortfall, scored = self._plan, self._shortfall(), self.tally.rows
        room = plan.max_rows - scored
        if shortfall <= 0 or room <= 0:
            return 0
        belief = plan.belief.after(self.tally)
        horizons = np.array([plan.patience, room], dtype=float)
        soon, ever = chance_to_pass(belief.scenarios[None], self._epsilon, shortfall, horizons)
        if scored and (ever < _CHANCE_EVER or (plan.patience < room and soon < _CHANCE_SOON)):
            return max(0, min(room, plan.min_rows - scored))
        # About the fewest rows that could pass, so none is wasted; but long tests take long steps.
        per_hit = math.log1p(-min(belief.mean, self._epsilon / 2)) - math.log1p(-self._epsilon)
        return min(room, max(1, int(shortfall / per_hit), scored // 12))

    def _shortfall(self) -> float:
        return -math.log(self._alpha) - self._mixture.log_evidence(self.tally, self._epsilon)


class FixedTrial(Trial):
    def __init__(self, plan: FixedPlan, alpha: float) -> None:
        self.tally = Tally()
        self._rows, self._alpha = plan.rows, alpha

    def rows_wanted(self) -> int:
        return 0 if self.tally.rows else self._rows

    def bound(self) -> float:
        return fixed_size_upper_bound(self.tally, self._alpha)
