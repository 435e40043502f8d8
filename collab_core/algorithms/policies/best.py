"""`--best`: the best model that the rows allow, with the tightest bounds on the rest."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from collab_core.algorithms.advice import advise
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.fixed_tests import bound_and_validate, even_shares, narrow_and_validate
from collab_core.algorithms.left_out import validate_left_out
from collab_core.algorithms.loop import StoppingPolicy
from collab_core.algorithms.steering.assessment import estimates_from
from collab_core.algorithms.steering.grouping import first_partition, regroup
from collab_core.algorithms.subgroups import fix_subgroups
from collab_core.algorithms.task import Advice, Conclusion, Task
from collab_core.data.rows import Kind
from collab_core.learners.groups.pool import Pool
from collab_core.learners.groups.pulls import Sites
from collab_core.learners.groups.staged_pool import pool_for
from collab_core.learners.groups.training import Fitted, models_of
from collab_core.learners.registry import LearnerName
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.numbers import Intervals
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import chances
from collab_core.stats.forecast import evidence_to_pass

# The share of a site's rows that test, and the fewest that do. Higher: tighter bounds, and a
# poorer model.
_TEST_SHARE, _FEWEST_TEST_ROWS = 0.2, 100
_TEST_SHARE_FOR_WIDTHS = 0.3  # of intervals, which a longer test makes narrower
# A simpler learner is chosen within this ratio of the least loss. Higher: simpler, poorer models.
_TIED_LOSS = 1.002
# In summed log loss, by which a site's own model must beat the shared one. Higher: fewer sites that
# go alone by chance, and more that stay with a model which suits them less.
_CLEARLY_BETTER = 3
# The rows that are taken at a synthetic site without a budget. Higher: better models, slower runs.
_ENDLESS_ROWS = 5_000
# Under noise, the rows over a total's noise that splines need for each numeric column. Higher:
# straight lines are chosen more often.
_SIGNAL_A_BEND = 600


def rows_to_test(rows: float, share: float = _TEST_SHARE) -> float:
    return max(share * rows, min(_FEWEST_TEST_ROWS, rows / 2))


class FixedShares(Allowances):
    """Each site's rows within the budget, of which all but a test share may train."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        run = task.run
        endless = _ENDLESS_ROWS if run.budget is None else run.budget
        available = {
            n: endless if site.rows is None else self._available(n) for n, site in run.sites.items()
        }
        self.sizes = even_shares(run, available, run.budget_left)
        has_intervals = isinstance(run.outcome, Intervals)
        self.test_share = _TEST_SHARE_FOR_WIDTHS if has_intervals else _TEST_SHARE

    def _available(self, site: str) -> int:
        return self._run.spare_rows(site) + self._run.fresh_rows(site)

    def _most_to_test(self, site: str) -> int:
        rows = self._run.sites[site].test_rows
        return self.sizes[site] if rows is None else rows

    def label(self) -> Steps[None]:
        """Gets all labels at once, so rows that can have none fall on training and tests alike."""
        spans = {s: range(self.start(s), self.start(s) + rows) for s, rows in self.sizes.items()}
        labelled = yield from self._run.labelled(spans)
        self.sizes = {site: len(labelled.get(site, ())) for site in spans}

    def tests_start(self, site: str) -> int:
        rows = self.sizes[site]
        test = rows_to_test(rows, self.test_share)
        test = self._run.whole_blocks(site, min(test, self._most_to_test(site)))
        return min(self.start(site) + rows - test, self._run.training_end(site))

    @property
    def for_training(self) -> int:
        return sum(max(0, self.tests_start(s) - self._run.frontier(s)) for s in self.sizes)


class Best(StoppingPolicy):
    """Trains once, on all that it may. It makes no attempt, and closes with tests of fixed size."""

    allowances: FixedShares

    def __init__(
        self, task: Task, allowances: FixedShares, *, alone: bool = False, leaves_out: bool = False
    ) -> None:
        super().__init__(task, allowances)
        self._leaves_out = leaves_out
        self._alone, self._partition = alone, first_partition(task, alone=alone)
        self.learner: str | None = None
        self._fitted: dict[str, Fitted] = {}
        self._seen = dict.fromkeys(task.run.sites, Confusion())  # on held-out training rows
        self.own: dict[str, Fitted | str] = {}
        self._drowned: list[str] = []
        self._untried: list[str] = []

    def train(self) -> Steps[bool]:
        task, run = self.task, self.task.run
        run.round += 1
        run.report("drawing")
        self.allowances.first_draw(self._partition, lambda _: 1)  # says why, if nothing can train
        yield from self.allowances.label()
        draw = {site: rows for site in run.sites if (rows := self.allowances.to_train(site))}
        if task.noisy_sites and task.rivals:
            self.learner = _likeliest_learner(task, sum(draw.values()) / len(self._partition))
            task = _with_learner(task, self.learner)
        elif task.rivals and not run.may_refit_twice:
            *self._untried, self.learner = task.rivals  # the last can fit the most
            task = _with_learner(task, self.learner)
        pool = pool_for(task, may_advise=False)
        yield from pool.grow(draw)
        run.report("training")
        if task.rivals:
            self.learner, pool, self._untried = yield from _best_learner(
                task, pool, self._partition
            )
        if self._leaves_out:
            self.left_out = yield from validate_left_out(task, pool)
        if task.personalized and not self._alone and run.may_refit:
            self._partition = yield from regroup(pool, self._partition)
        self._fitted = yield from pool.fitted(self._partition)
        task.keep(self._fitted)
        for sites in self._partition:
            self._seen |= (yield from pool.group(sites)).held_out
        if len(run.sites) > 1 and not self._alone:
            self.own = yield from _own_models(task, pool)
        if task.personalized and not pool.learner.reads_site_effects:
            yield from self._let_sites_differ(pool)
        if task.subgroups:
            yield from fix_subgroups(task.subgroups, pool.facts, run, task.certifier)
        self._drowned, self.pool = pool.drowned, None if self._alone else pool
        return False

    def _let_sites_differ(self, pool: Pool) -> Steps[None]:
        """Where a fit gives a site only an offset, its own model may do better on held-out rows."""
        for sites in self._partition:
            for site in (site for site in sites if isinstance(self.own.get(site), Fitted)):
                shared, own = (yield from pool.group(sites)), (yield from pool.group([site]))
                together, alone = shared.loss_at(site), own.loss_at(site)
                if together and alone and alone < together - _CLEARLY_BETTER:
                    self._fitted[site], self._seen[site] = own.fitted_for(site), own.held_out[site]

    def latest(self, sites: Collection[str]) -> Steps[dict[str, Fitted]]:
        yield from ()
        return self._fitted

    def close(self, fitted: Mapping[str, Fitted]) -> Steps[Conclusion]:
        task, allowances, models = self.task, self.allowances, models_of(fitted)
        task.run.report("certifying")
        order = _likeliest_first(task, allowances, self._seen)
        sizes = {site: allowances.to_close(site) for site in order}
        if isinstance(task.run.outcome, Intervals):
            fitted, validated = yield from narrow_and_validate(task, fitted, sizes, self.own)
            models = models_of(fitted)
        else:
            validated = yield from bound_and_validate(task, fitted, sizes, self.own)
        advice = Advice(capped=tuple(filter(allowances.is_capped, task.run.sites)))
        if task.targets and not task.certifier.all_certified(models):
            estimates = task.certifier.for_claims(
                estimates_from(self._seen, task.certifier.targets)
            )
            advice = advise(task, allowances, models, estimates)
        return Conclusion(
            fitted,
            replace(advice, noisy=self._drowned, untried=self._untried),
            validated,
            self.learner,
        )


def _with_learner(task: Task, name: str) -> Task:
    return replace(task, learner=task.rivals[name], rivals={})


def _likeliest_learner(task: Task, rows: float) -> str:
    """With noise, trying several would leave each a part of the allowance. So none is tried.

    Trees start from a smooth fit, and grow only as far as the noise lets them.
    """
    run = task.run
    if LearnerName.TREES in task.rivals:
        return LearnerName.TREES
    parties = run.privacy.parties(task.noisy_sites, run.helpers)
    signal = rows / math.sqrt(sum(party.variance for party in parties))
    numbers = max([*site.columns.values()].count(Kind.NUMERIC) for site in run.sites.values())
    can_bend = signal > _SIGNAL_A_BEND * numbers and LearnerName.SPLINE in task.rivals
    return LearnerName.SPLINE if can_bend else LearnerName.LINEAR


def _best_learner(
    task: Task, pool: Pool, partition: Sequence[Sites]
) -> Steps[tuple[str, Pool, list[str]]]:
    """The rival with the least loss on held-out training rows, its pool, and those not tried."""
    pools: dict[str, Pool] = {}
    losses: dict[str, float] = {}
    for name in task.rivals:
        if pools and not pool.may_refit:
            break
        pools[name] = pool.for_learner(_with_learner(task, name))
        losses[name] = 0.0
        for sites in partition:
            group = yield from pools[name].group(sites)
            losses[name] += group.loss * group.size
    # The rivals come simplest first, and a simpler model is worth a little loss.
    best = next(name for name, loss in losses.items() if loss <= _TIED_LOSS * min(losses.values()))
    return best, pools[best], [name for name in task.rivals if name not in pools]


def _own_models(task: Task, pool: Pool) -> Steps[dict[str, Fitted | str]]:
    own: dict[str, Fitted | str] = {}
    for site in task.run.sites:
        if not pool.size(site):
            own[site] = "none of its rows were trained on"
        elif task.run.sites[site].privacy:
            own[site] = "a model from its rows alone could not be judged without spending privacy"
        elif not task.run.may_refit:
            own[site] = "too few queries were left"
        else:
            own[site] = (yield from pool.group([site])).fitted_for(site)
    return own


def _likeliest_first(
    task: Task, allowances: Allowances, seen: Mapping[str, Confusion]
) -> list[str]:
    sites, certifier = list(task.run.sites), task.certifier
    if not certifier.targets:
        return sites
    estimates = certifier.for_claims(estimates_from(seen, certifier.targets))
    limits = np.array([allowances.to_close(site) for site in sites], dtype=float)
    evidence = evidence_to_pass(certifier.alpha_left)
    passing = chances([estimates[site] for site in sites], evidence, limits, last_look=True)
    return [sites[i] for i in np.argsort(-passing, kind="stable")]
