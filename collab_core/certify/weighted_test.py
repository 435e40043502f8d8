"""A pass-or-fail test of a site's error that asks for labels mostly where the model is in doubt."""

import math

import numpy as np

from collab_core.certify.site_tests import CHANCE_SOON, SequentialPlan
from collab_core.data.rows import Ints
from collab_core.outcomes.metrics import ERROR, Confusion, Fate
from collab_core.protocol.labels import MOST_CANDIDATES
from collab_core.protocol.weighing import MOST_PARTS, Weigh
from collab_core.stats.doubt import EDGES, Design, Doubt
from collab_core.stats.forecast import evidence_to_pass, rows_to_pass

# A site needs the rows for so many plain tests. Higher: more small sites keep the plain test.
_ROOM_TO_START = 4
# A look plans to pass within this share of the rows that are left. Higher: fewer labels, but a
# model that is worse than it seemed runs out of rows.
_ROOM_SHARE = 0.15
# The first and the last look that a run can afford ask for these shares of the labels that a pass
# should still take. Higher: fewer rounds, and more labels that were not needed.
_FIRST_SHARE, _LAST_SHARE = 0.36, 2.2
_SPARE_EVIDENCE = 0.6  # that the last of those looks aims beyond a pass
_MOST_GROWTH = 2  # a later look's labels, over all before it
_SPARE_ROWS = 2  # a look may touch so many times the rows that should give its labels


class WeightedTest:
    """Each look's wager is fixed from the looks before it, as `stats.wagers` requires."""

    def __init__(self, plan: SequentialPlan, alpha: float, block: int) -> None:
        (self._rate,), self._plan, self._block = plan.estimate.rates, plan, block
        self._shortfall, self._looks, self.passed = -math.log(alpha), 0, False
        self._counts = np.zeros((len(EDGES) + 1, len(Fate)), dtype=np.int64)
        self._has_run_out = False
        self._prepare()

    @staticmethod
    def suits(plan: SequentialPlan, alpha: float) -> bool:
        """Every row must count, and the site must have rows to pass over."""
        rate, *others = plan.estimate.rates
        if others or rate.target.metric != ERROR or not plan.log_odds_per_score:
            return False
        limit, evidence = rate.target.limit, evidence_to_pass(alpha)
        plain = rows_to_pass(min(rate.belief.mean, 0.8 * limit), limit, evidence)
        return bool(plan.max_rows >= _ROOM_TO_START * plain)

    @property
    def labels(self) -> int:
        return int(self._counts[:, Fate.RIGHT :].sum())

    @property
    def seen(self) -> Confusion:
        """A plain test that would say as much about the error."""
        return self._doubt.estimate(self._counts)[1]

    @property
    def looked_at(self) -> Confusion:
        """Its rows, with an estimate of the mistakes among them all."""
        rows = int(self._counts.sum())
        return Confusion(rows, round(rows * self._doubt.estimate(self._counts)[0]))

    def rows_wanted(self, looks: int) -> int:
        """How many more to label. 0 ends it."""
        plan, design = self._plan, self._design
        if self.passed or self._room < self._block or (self._looks and self._is_hopeless):
            return 0
        lateness = self._looks / (min(plan.few_looks, self._looks + looks) - 0.999)
        share = _FIRST_SHARE * (_LAST_SHARE / _FIRST_SHARE) ** min(lateness, 1.2) ** 2
        aim = self._shortfall + _SPARE_EVIDENCE * lateness
        labels = share * aim * design.labels / design.evidence
        most = min(_MOST_GROWTH * self.labels or labels, plan.patience / 2)  # then it thinks again
        return math.ceil(min(labels, most) + self._block / 2)

    def next_look(self, labels: int) -> tuple[Weigh, int]:
        """The query for at most so many labels, and the most rows that it may look at."""
        block, wager, likely = self._block, self._design.wager, labels / self._design.labels
        blocks = math.ceil(min(self._room, _SPARE_ROWS * likely, MOST_CANDIDATES - block) / block)
        edges = EDGES / self._plan.log_odds_per_score
        part = block * math.ceil(blocks / MOST_PARTS)
        in_all = self._shortfall * self._design.labels / self._design.evidence
        to_come = int(round(np.clip(in_all - labels, 0, self._room), -1) / 2)  # a low guess
        return Weigh(self._plan.model, edges, wager.chances, labels, part, to_come), blocks * block

    def add(self, counts: Ints) -> None:
        """By part of the look, stratum and Fate. Evidence that was once enough is a pass."""
        gained = np.append(0, self._design.wager.log_evidence(counts).cumsum())
        self.passed |= bool(gained.max() >= self._shortfall)
        self._shortfall -= float(gained[-1])
        self._counts, self._looks = self._counts + counts.sum(axis=0), self._looks + 1
        self._has_run_out = not counts.any()
        self._prepare()

    def _prepare(self) -> None:
        self._doubt = Doubt.after(self._counts, self._rate.belief)
        self._design: Design = self._doubt.design(
            self._rate.target.limit, self._shortfall, _ROOM_SHARE * self._room
        )

    @property
    def _room(self) -> int:
        return self._plan.max_rows - int(self._counts.sum())

    @property
    def _is_hopeless(self) -> bool:
        plan, horizons = self._plan, np.array([self._plan.patience, self._room], dtype=float)
        soon, ever = self._rate.after(self.seen).chance(self._shortfall, horizons)
        is_slow = plan.patience < self._room and soon < CHANCE_SOON
        return bool(self._has_run_out or ever < plan.least_chance or is_slow)
