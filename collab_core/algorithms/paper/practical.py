"""Practical constants: the paper's control flow on real tables, ending in the certificate.

Sample sizes are found by doubling, and rows are kept from round to round. TEST's cut is rescaled
to the highest error that could be certified for about what the run has spent so far. None of this
is proved, so the guarantee comes from the certifier's tests on fresh rows.
"""

import math
from collections.abc import Sequence

import numpy as np

from collab_core.algorithms import tuning
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.paper.constants import Constants, Mixture, Players, split
from collab_core.algorithms.paper.scoring import Scoring
from collab_core.algorithms.steering.assessment import assess
from collab_core.algorithms.steering.draws import Drawing
from collab_core.algorithms.steering.planner import Planner
from collab_core.algorithms.task import Task
from collab_core.learners.groups.pool import Pool
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps

# The least share by which a mixture's rows grow in a round. Higher: fewer passes, more overshoot.
_LEAST_GROWTH = 0.2


class Practical(Constants):
    def __init__(self, task: Task, allowances: Allowances, *, pooled: bool) -> None:
        """`pooled` says whether a mixture's sample size may count on other players' rows."""
        self._task, self._run, self._pooled = task, task.run, pooled
        self._allowances = allowances
        self._pool = Pool(task)
        self._everyone = tuple(task.run.sites)
        self.scoring = Scoring(task, self._allowances, trained_on=self._pool.size)
        self.stuck = False  # more training is impossible, or would not help

    def start(self) -> Steps[None]:
        self._run.round += 1
        yield from self._pool.grow(
            self._allowances.first_draw([self._everyone], self._pool.first_rows)
        )

    def learn(self, mixtures: Sequence[Mixture], epsilon: float, delta: float) -> Steps[Model]:
        growth, grew = _LEAST_GROWTH, False
        while mixtures and not self.stuck:
            self._run.round += 1
            if not (yield from self._draw(mixtures, growth)):
                self.stuck = not grew
                break
            mixtures = yield from self._still_poor(mixtures)
            if mixtures:
                self.stuck = yield from self._out_of_reach()
            growth, grew = 1.0, True
        return (yield from self._pool.group(self._everyone)).plain_model

    def test(self, f: Model, players: Players, epsilon: float, delta: float) -> Steps[set[str]]:
        estimates = yield from self.scoring.estimate(dict.fromkeys(players, f))
        cut = self.scoring.affordable_error()
        return {i for i in players if estimates[i].worst_rate <= cut}

    def can_stop(self, voters: Sequence[Model]) -> Steps[bool]:
        if self.stuck:
            return True
        estimates = yield from self.scoring.estimate(
            dict.fromkeys(self._everyone, Model.vote(voters))
        )
        return bool(self.scoring.ready_sites(estimates, last_chance=False))

    def _draw(self, mixtures: Sequence[Mixture], growth: float) -> Steps[bool]:
        """Grow each mixture's sample. Rows that tests have paid for are taken first."""
        run, pool, stops = self._run, self._pool, {}
        budget = self._allowances.for_training
        for mixture in mixtures:
            limits = {i: self._allowances.training_stop(i) for i in mixture}
            training_sites = {i: w for i, w in mixture.items() if 0 < pool.size(i) < limits[i]}
            if not training_sites:
                continue
            size = math.ceil(growth * sum(map(pool.size, mixture)))
            for i, count in split(size, training_sites, self._task.rng).items():
                block = run.sites[i].block
                wanted = pool.size(i) + math.ceil(count / block) * block
                stops[i] = run.whole_blocks(i, min(wanted, limits[i], run.frontier(i) + budget))
                budget -= max(0, stops[i] - run.frontier(i))
        return (yield from pool.extend_to(stops))

    def _still_poor(self, mixtures: Sequence[Mixture]) -> Steps[list[Mixture]]:
        """The mixtures on which the fit's mean error is still above TEST's cut."""
        models: dict[str, Model] = {}
        for mixture in mixtures:
            by_itself = not self._pooled and any(map(self._pool.size, mixture))
            group = yield from self._pool.group(list(mixture) if by_itself else self._everyone)
            models |= dict.fromkeys(mixture, group.plain_model)
        estimates = yield from self.scoring.estimate(models)
        cut = self.scoring.affordable_error()
        return [
            mixture
            for mixture in mixtures
            if np.average([estimates[i].worst_rate for i in mixture], weights=[*mixture.values()])
            > cut
        ]

    def _out_of_reach(self) -> Steps[bool]:
        if sum(map(self._pool.size, self._everyone)) < tuning.EARLY_ROWS:
            return False
        groups = yield from assess(self._task, self._pool, self._allowances, [self._everyone])
        drawing = Drawing(self._task, self._allowances, self._pool, steer=False)
        planner = Planner(self._task, self._allowances, drawing)
        return not planner.candidates.isdisjoint(planner.out_of_reach(groups))
