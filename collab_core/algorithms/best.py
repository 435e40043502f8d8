"""`--best`: the best model that the rows allow, with the tightest bounds on the rest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from collab_core.algorithms.fixed_tests import bound_and_validate, even_shares
from collab_core.algorithms.private import trains_with_noise
from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.assessment import estimates_from
from collab_core.algorithms.steering.closing import advise
from collab_core.algorithms.steering.grouping import Sites, regroup
from collab_core.algorithms.steering.groups import GroupFit
from collab_core.algorithms.steering.pool import Pool
from collab_core.algorithms.steering.private_group import PrivateGroup
from collab_core.algorithms.subgroups import fix_subgroups
from collab_core.algorithms.task import Advice, Fitted, Outcome, Task, models_of
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.moments import NO_MOMENTS
from collab_core.stats.estimates import chances
from collab_core.stats.forecast import evidence_to_pass


class FixedShares(Allowances):
    """Each site's rows within the budget, of which all but a test share may train."""

    def __init__(self, task: Task, *, noisy: bool) -> None:
        super().__init__(task, noisy=noisy)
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
    run, noisy = task.run, trains_with_noise(task)
    allowances = FixedShares(task, noisy=noisy)
    partition = [tuple(run.sites)] if together else [(site,) for site in run.sites]
    run.round += 1
    run.report("drawing")
    own: dict[str, Fitted | str] = {}
    groups: list[GroupFit] = []
    learner, moments = task.settings.learner, NO_MOMENTS
    if noisy:
        untrained = [PrivateGroup(task, allowances, sites) for sites in partition]
        yield from allowances.label()
        for group in untrained:
            groups.append((yield from group.train(None, math.inf)))
        own = dict.fromkeys(run.sites, "a second fit would spend privacy budget")
    else:
        pool = Pool(task, allowances)
        allowances.first_draw(partition)  # which says why, if nothing can be lent
        yield from allowances.label()
        yield from pool.grow(
            {site: rows for site in run.sites if (rows := allowances.to_train(site))}
        )
        run.report("training")
        learner, pool = yield from _best_learner(task, pool, partition)
        if together and task.settings.personalized and run.may_refit:
            partition = yield from regroup(pool, partition, 0)
        for sites in partition:
            groups.append((yield from pool.group(sites)))
        if together and len(run.sites) > 1:
            own = yield from _own_models(task, pool)
        moments = pool.moments if task.subgroups else moments
    fitted = {
        s: group.fitted_for(s)
        for group, sites in zip(groups, partition, strict=True)
        for s in sites
    }
    seen = {site: Confusion() for site in run.sites} | {
        s: c for g in groups for s, c in g.held_out.items()
    }
    if task.subgroups:
        yield from fix_subgroups(task.subgroups, moments, run, task.certifier)

    run.report("certifying")
    sizes = {site: allowances.to_close(site) for site in _likeliest_first(task, allowances, seen)}
    validated = yield from bound_and_validate(task, fitted, sizes, own)
    models, advice = (
        models_of(fitted),
        Advice(capped=tuple(filter(allowances.is_capped, run.sites))),
    )
    if task.certifier.targets and not task.certifier.all_certified(models):
        advice = advise(task, allowances, models, estimates_from(seen, task.certifier.targets, {}))
    return Outcome(models, advice, fitted, validated, learner)


def _best_learner(
    task: Task, pool: Pool, partition: Sequence[Sites]
) -> Steps[tuple[str | None, Pool]]:
    """By the loss on training rows that each fit had not seen."""
    if not task.rivals:
        return task.settings.learner, pool
    pools: dict[str, Pool] = {}
    losses: dict[str, float] = {}
    for name, learner in task.rivals.items():
        if pools and not task.run.may_refit:
            break
        pools[name] = pool.for_learner(
            replace(task, learner=learner, settings=replace(task.settings, learner=name))
        )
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
