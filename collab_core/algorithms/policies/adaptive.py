"""The default algorithm, and two baselines that differ from it in one thing each.

It keeps the idea of Blum, Haghtalab, Procaccia and Qiao, "Collaborative PAC Learning" (2017):
learn on a mixture of the sites, test each, and lean on those that fail. Its guarantee comes from
the certifier's tests alone, so it holds for any learner and for noisy labels.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from collab_core.algorithms import tuning
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.loop import Attempt, StoppingPolicy
from collab_core.algorithms.steering.asking import Asking
from collab_core.algorithms.steering.assessment import GroupEstimate, assess
from collab_core.algorithms.steering.draws import Drawing
from collab_core.algorithms.steering.grouping import detach, first_partition, regroup, split
from collab_core.algorithms.steering.planner import Planner
from collab_core.algorithms.subgroups import fix_subgroups
from collab_core.algorithms.task import Conclusion, Task
from collab_core.learners.groups.staged_pool import StagedPool, pool_for
from collab_core.learners.groups.training import Fitted
from collab_core.protocol.queries import Steps


class Adaptive(StoppingPolicy):
    """Draws, fits and estimates, until the planner finds an attempt cheaper than more training.

    With `steer`, it draws most from the sites whose tests would be longest, and otherwise evenly.
    With `alone`, each site's model is fitted on its own rows.
    """

    def __init__(
        self,
        task: Task,
        allowances: Allowances,
        *,
        steer: bool = True,
        alone: bool = False,
        may_chain: bool = True,
    ) -> None:
        super().__init__(task, allowances)
        self._run, self._pool = task.run, pool_for(task)
        self.pool = None if alone else self._pool
        self._partition = first_partition(task, alone=alone)
        self._regroups = task.personalized and not alone
        drawing = Asking if task.run.labelling else Drawing
        self._drawing = drawing(task, self.allowances, self._pool, steer=steer)
        self._planner = Planner(
            task, self.allowances, self._drawing, may_chain=may_chain and self._regroups
        )
        self._groups: list[GroupEstimate] = []
        self._draw = self.allowances.first_draw(self._partition, self._first_rows)
        self._has_failed = self._is_over = False

    def train(self) -> Steps[bool]:
        if self._is_over:
            return False
        self._run.round += 1
        self._run.report("drawing")
        has_grown = yield from self._drawing.take(self._draw, self._partition, self.estimates)
        if self._has_failed and not has_grown:
            return False  # the models that just failed would only be tried again
        if self.task.subgroups and not self._run.partitions:
            facts = self._pool.facts
            yield from fix_subgroups(self.task.subgroups, facts, self._run, self.task.certifier)
        yield from self._fit()
        self._run.report("training", {s: its.worst_rate for s, its in self.estimates.items()})
        self._draw = self._planner.next_draw(self._groups)
        return bool(self._draw or self._planner.candidates)

    def propose(self) -> Steps[Attempt | None]:
        if self._draw:
            return None
        yield from self._drawing.before_attempt()
        planner = self._planner
        fitted = yield from self._pool.fitted(self._partition, planner.next_to_test(self._groups))
        plans = planner.tests(self._groups, fitted)
        return Attempt(fitted, plans, planner.alpha, planner.chain)

    def review(self, *, has_failed: bool) -> None:
        self._planner.candidates -= self.passed.keys()
        self._has_failed, self._is_over = has_failed, not self._planner.candidates
        usual_rows = sum(group.rows for group in self._groups) // len(self._groups)
        self._drawing.note(self.task.certifier.last_attempt, usual_rows)
        # The tests' rows are paid for, and the next round trains on them too.
        self._draw = self._planner.draw_after_failure(self._groups) if has_failed else {}

    def latest(self, sites: Collection[str]) -> Steps[dict[str, Fitted]]:
        return self._pool.fitted(self._partition, sites)

    @property
    def is_short_of_budget(self) -> bool:
        has_budget = self._run.budget is not None
        ran_out_in_a_test = self._has_failed and has_budget and not self.allowances.for_attempt
        return self._planner.short_of_budget or ran_out_in_a_test

    def close(self, fitted: Mapping[str, Fitted]) -> Steps[Conclusion]:
        advice = (yield from super().close(fitted)).advice
        could_split = not self.task.personalized and self._run.may_refit
        sites_conflict = could_split and bool((yield from split(self._pool, self._partition[0])))
        return Conclusion(
            fitted, replace(advice, personalize=sites_conflict, noisy=self._pool.drowned)
        )

    def _first_rows(self, sites: Sequence[str]) -> int:
        for_subgroups = tuning.SURVEY_ROWS if self.task.subgroups else 0
        return max(self._pool.first_rows(sites), self._drawing.first_rows, for_subgroups)

    def _fit(self) -> Steps[None]:
        """Settles which sites share a model, and estimates how each site's model does."""
        pool = self._pool
        # Once some site has passed, a split would only cost rows.
        if self._regroups and self._run.may_refit and not self.passed:
            self._partition = yield from regroup(pool, self._partition)
        yield from self._assess()
        if self._regroups and pool.may_refit:
            failing = self._planner.out_of_reach(self._groups)
            if apart := (yield from detach(pool, self._partition, failing)):
                self._partition = apart
                yield from self._assess()
        elif self._regroups and isinstance(pool, StagedPool) and self._run.may_refit:
            yield from self._train_failing_apart(pool)

    def _train_failing_apart(self, pool: StagedPool) -> Steps[None]:
        """Noise may hide a conflict, so sites about to be given up first get a stage alone."""
        failing, allowances = self._planner.out_of_reach(self._groups), self.allowances
        for sites in [its for its in self._partition if self.passed.keys().isdisjoint(its)]:
            halves = [tuple(s for s in sites if (s in failing) is side) for side in (False, True)]
            if not all(halves):
                continue
            wanted = {half: self._first_rows(half) for half in halves}
            can_draw = all(sum(map(allowances.to_train, its)) >= n for its, n in wanted.items())
            if can_draw and sum(wanted.values()) <= allowances.for_training:
                pool.divide(sites, halves)
                self._partition = sorted({*self._partition, *halves} - {sites})
                draw = allowances.first_draw(halves, self._first_rows)
                yield from self._drawing.take(draw, self._partition, self.estimates)
                yield from self._assess()

    def _assess(self) -> Steps[None]:
        self._groups = yield from assess(
            self.task, self._pool, self.allowances, self._partition, self._drawing
        )
        self.estimates = {s: its for group in self._groups for s, its in group.estimates.items()}
