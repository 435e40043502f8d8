"""The default algorithm, and two baselines that run the same loop.

It keeps the idea of Blum, Haghtalab, Procaccia and Qiao, "Collaborative PAC Learning" (2017):
learn on a mixture of the sites, test each, and lean on those that fail. Its guarantee comes from
the certifier's tests alone, so it holds for any learner and for noisy labels.
"""

from collections.abc import Mapping
from dataclasses import replace

from collab_core.algorithms.best import learn_best
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.asking import Asking
from collab_core.algorithms.steering.assessment import assess
from collab_core.algorithms.steering.closing import close
from collab_core.algorithms.steering.grouping import detach, regroup, split
from collab_core.algorithms.steering.planner import Planner
from collab_core.algorithms.steering.staged_pool import pool_for
from collab_core.algorithms.subgroups import fix_subgroups
from collab_core.algorithms.task import Fitted, Outcome, Task, models_of
from collab_core.base.errors import InputError
from collab_core.certify.site_tests import SequentialPlan
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import SiteEstimate


def adaptive(task: Task) -> Steps[Outcome]:
    """Learn together, drawing most from the sites whose tests would be longest."""
    return _learn(task, steer=True, together=True)


def uniform(task: Task) -> Steps[Outcome]:
    """Draw evenly from the sites."""
    return _learn(task, steer=False, together=True)


def alone(task: Task) -> Steps[Outcome]:
    """Fit each site's model on its own rows."""
    if not task.settings.personalized and len(task.run.sites) > 1:
        raise InputError("`alone` gives each site its own model. Add --mode personalized.")
    return _learn(task, steer=False, together=False)


def _learn(task: Task, *, steer: bool, together: bool) -> Steps[Outcome]:
    """Draw, fit and estimate, until every site has passed or none is worth another attempt."""
    run, certifier = task.run, task.certifier
    if task.settings.best:
        return (yield from learn_best(task, together=together))
    allowances = Allowances(task)
    pool = pool_for(task)
    regrouping = together and task.settings.personalized
    # Each wave of a chain would wait for labels. And with noise, its rows could not train.
    chained = regrouping and len(run.sites) > 1 and not (run.labelling or task.noisy_sites)
    planner = Planner(task, allowances, steer=steer, chained=chained)
    asking = Asking(task, allowances, steer=steer)
    partition = [tuple(run.sites)] if together else [(site,) for site in run.sites]
    draw = allowances.first_draw(partition, lambda sites: asking.first_rows(pool.first_rows(sites)))
    passed: dict[str, Fitted] = {}  # by a chain: these sites keep their models
    estimates: dict[str, SiteEstimate] = {}
    has_failed = False
    while True:
        run.round += 1
        run.report("drawing")
        draw = yield from asking.label(draw, pool, partition, estimates)
        if not (yield from pool.grow(draw)) and has_failed:
            break  # with nothing new to learn, the models that just failed would be tried again
        if task.subgroups and not run.partitions:
            yield from fix_subgroups(task.subgroups, pool.facts, run, certifier)
        if regrouping and run.may_refit and not passed:  # a split now would only cost rows
            partition = yield from regroup(pool, partition, certifier.epsilon)
        groups = yield from assess(task, pool, allowances, partition, asking)
        failing = planner.out_of_reach(groups) if regrouping and pool.may_refit else []
        if apart := (yield from detach(pool, partition, failing)):
            partition = apart
            groups = yield from assess(task, pool, allowances, partition, asking)
        estimates = {site: estimate for o in groups for site, estimate in o.estimates.items()}
        run.report("training", {site: estimate.worst_rate for site, estimate in estimates.items()})
        if draw := planner.next_draw(groups):
            continue
        if not planner.candidates:
            break

        run.report("certifying")
        if run.labelling and pool.may_refit:  # the rows that judged the last fit can train too
            yield from pool.grow({})
        fitted = yield from pool.fitted(partition, planner.next_wave(groups))
        has_failed = not (
            yield from _attempt(
                task, planner, allowances, planner.attempt(groups, models_of(fitted))
            )
        )
        passed |= {
            site: its for site, its in fitted.items() if certifier.is_certified(site, its.model)
        }
        planner.candidates -= passed.keys()
        estimates |= {s: estimates[s].after(seen) for s, seen in certifier.last_attempt.items()}
        asking.note(certifier.last_attempt, sum(group.rows for group in groups) // len(groups))
        # One model for all cannot change once a site has passed with it.
        if not planner.candidates or (passed and not task.settings.personalized):
            break
        # The tests' rows are paid for, and the next round trains on them too.
        draw = planner.draw_after_failure(groups) if has_failed else {}

    fitted = (yield from pool.fitted(partition, run.sites.keys() - passed.keys())) | passed
    fitted = {site: fitted[site] for site in run.sites}
    if certifier.all_certified(models_of(fitted)):
        return Outcome.of(fitted)
    run.report("closing")
    short_of_budget = planner.short_of_budget or (
        has_failed and run.budget is not None and not allowances.for_attempt
    )
    advice = yield from close(task, allowances, models_of(fitted), estimates)
    could_split = not task.settings.personalized and run.may_refit
    personalize = could_split and bool((yield from split(pool, partition[0])))
    advice = replace(advice, more_budget=short_of_budget, personalize=personalize)
    return Outcome.of(fitted, replace(advice, noisy=pool.drowned))


def _attempt(
    task: Task, planner: Planner, allowances: Allowances, plans: Mapping[str, SequentialPlan]
) -> Steps[bool]:
    certifier = task.certifier
    if not planner.wants_chain:
        return (yield from certifier.certify_together(plans, planner.alpha, allowances.for_attempt))
    if not certifier.chain_alpha:
        certifier.open_chain(sorted(planner.candidates), planner.alpha)
    return (yield from certifier.extend_chain(plans, allowances.for_attempt))
