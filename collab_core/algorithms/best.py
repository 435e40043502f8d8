"""`--best`: the best model that the rows allow, with the tightest bounds on the rest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from collab_core.algorithms.fixed_tests import bound_and_validate, even_shares
from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.assessment import estimates_from
from collab_core.algorithms.steering.closing import advise
from collab_core.algorithms.steering.grouping import regroup
from collab_core.algorithms.steering.groups import GroupFit
from collab_core.algorithms.steering.pool import Pool
from collab_core.algorithms.steering.pulls import Sites
from collab_core.algorithms.steering.staged_pool import pool_for
from collab_core.algorithms.subgroups import fix_subgroups
from collab_core.algorithms.task import Advice, Fitted, Outcome, Task, models_of
from collab_core.data.rows import Kind
from collab_core.learners.registry import LearnerName
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import chances
from collab_core.stats.forecast import evidence_to_pass


class FixedShares(Allowances):
    """Each site's rows within the budget, of which all but a test share may train."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        run = task.run
        endless = tuning.ENDLESS_ROWS if run.budget is None else run.budget
        rooms = {
            n: endless if site.rows is None else run.fresh_rows(n) for n, site in run.sites.items()
        }
        self.sizes = even_shares(run, rooms, run.budget_left)
        self.reserve_share = tuning.TEST_SHARE

    def label(self) -> Steps[None]:
        """All in one round, so that impossible rows fall on training and the test alike."""
        spans = {s: range(self.start(s), self.start(s) + rows) for s, rows in self.sizes.items()}
        labelled = yield from self._run.labelled(spans)
        self.sizes = {site: len(labelled.get(site, ())) for site in spans}

    def before_reserve(self, site: str) -> int:
        rows = self.sizes[site]
        test = max(tuning.TEST_SHARE * rows, min(tuning.FEWEST_TEST_ROWS, rows / 2))
        return self.start(site) + rows - self._run.whole_blocks(site, test)

    @property
    def for_training(self) -> int:
        return sum(max(0, self.before_reserve(s) - self._run.frontier(s)) for s in self.sizes)


def learn_best(task: Task, *, together: bool) -> Steps[Outcome]:
    run, allowances = task.run, FixedShares(task)
    partition = [tuple(run.sites)] if together else [(site,) for site in run.sites]
    run.round += 1
    run.report("drawing")
    allowances.first_draw(partition, lambda _: 1)  # which says why, if nothing can be lent
    yield from allowances.label()
    draw = {site: rows for site in run.sites if (rows := allowances.to_train(site))}
    if task.noisy_sites and task.rivals:
        task = _with_learner(task, _likeliest_learner(task, sum(draw.values()) / len(partition)))
    pool = pool_for(task)
    yield from pool.grow(draw)
    run.report("training")
    learner, pool = yield from _best_learner(task, pool, partition)
    if together and task.settings.personalized and run.may_refit:
        partition = yield from regroup(pool, partition, 0)
    groups: list[GroupFit] = []
    for sites in partition:
        groups.append((yield from pool.group(sites)))
    own = (yield from _own_models(task, pool)) if together and len(run.sites) > 1 else {}
    fitted = {
        s: group.fitted_for(s)
        for group, sites in zip(groups, partition, strict=True)
        for s in sites
    }
    seen = {site: Confusion() for site in run.sites} | {
        s: c for g in groups for s, c in g.held_out.items()
    }
    if task.subgroups:
        yield from fix_subgroups(task.subgroups, pool.facts, run, task.certifier)

    run.report("certifying")
    sizes = {site: allowances.to_close(site) for site in _likeliest_first(task, allowances, seen)}
    validated = yield from bound_and_validate(task, fitted, sizes, own)
    models, advice = (
        models_of(fitted),
        Advice(capped=tuple(filter(allowances.is_capped, run.sites))),
    )
    if task.certifier.targets and not task.certifier.all_certified(models):
        advice = advise(task, allowances, models, estimates_from(seen, task.certifier.targets, {}))
    return Outcome(models, replace(advice, noisy=pool.drowned), fitted, validated, learner)


def _with_learner(task: Task, name: str) -> Task:
    settings = replace(task.settings, learner=name)
    return replace(task, learner=task.rivals[name], settings=settings, rivals={})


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
    has_room = signal > tuning.SIGNAL_A_BEND * numbers and LearnerName.SPLINE in task.rivals
    return LearnerName.SPLINE if has_room else LearnerName.LINEAR


def _best_learner(
    task: Task, pool: Pool, partition: Sequence[Sites]
) -> Steps[tuple[str | None, Pool]]:
    """By the loss on training rows that each fit had not seen."""
    if not task.rivals:
        return task.settings.learner, pool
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
    best = next(
        name for name, loss in losses.items() if loss <= tuning.TIED_LOSS * min(losses.values())
    )
    return best, pools[best]


def _own_models(task: Task, pool: Pool) -> Steps[dict[str, Fitted | str]]:
    own: dict[str, Fitted | str] = {}
    for site in task.run.sites:
        if not pool.size(site):
            own[site] = "it lent no rows"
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
    estimates = estimates_from(seen, certifier.targets, {})
    limits = np.array([allowances.to_close(site) for site in sites], dtype=float)
    evidence = evidence_to_pass(certifier.alpha_left)
    passing = chances([estimates[site] for site in sites], evidence, limits, last_look=True)
    return [sites[i] for i in np.argsort(-passing, kind="stable")]
