"""The default algorithm, and two baselines that run the same loop.

It keeps the idea of Blum, Haghtalab, Procaccia and Qiao, "Collaborative PAC Learning" (2017):
learn on a mixture of the sites, test each, and lean on those that fail. Its guarantee comes from
the certifier's tests alone, so it holds for any learner and for noisy labels.
"""

from dataclasses import replace

from collab_core.algorithms.private import learn_privately, trains_with_noise
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.assessment import assess
from collab_core.algorithms.steering.closing import close
from collab_core.algorithms.steering.grouping import detach, regroup, split
from collab_core.algorithms.steering.planner import Planner
from collab_core.algorithms.steering.pool import Pool
from collab_core.algorithms.task import Outcome, Task
from collab_core.base.errors import InputError
from collab_core.models.model import Model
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
    """Draw, fit and estimate, until an attempt passes or no site is worth another."""
    run, certifier = task.run, task.certifier
    if trains_with_noise(task):
        return (yield from learn_privately(task, together=together))
    allowances = Allowances(task)
    pool = Pool(task, allowances)
    planner = Planner(task, allowances, steer=steer)
    regrouping = together and task.settings.personalized
    partition = [tuple(run.sites)] if together else [(site,) for site in run.sites]

    draw = allowances.first_draw(partition)
    models: dict[str, Model] = {}
    estimates: dict[str, SiteEstimate] = {}
    while True:
        run.round += 1
        run.report("drawing")
        if not (yield from pool.grow(draw)) and models:
            # With nothing new to learn from, the models that just failed would be tried again.
            seen = certifier.last_attempt
            estimates |= {site: estimates[site].after(seen[site]) for site in seen}
            break
        if regrouping and run.may_refit:
            partition = yield from regroup(pool, partition, certifier.epsilon)
        groups = yield from assess(task, pool, allowances, partition)
        failing = planner.out_of_reach(groups) if regrouping and run.may_refit else []
        if apart := (yield from detach(pool, partition, failing)):
            partition = apart
            groups = yield from assess(task, pool, allowances, partition)
        estimates = {site: estimate for o in groups for site, estimate in o.estimates.items()}
        run.report("training", {site: estimate.worst_rate for site, estimate in estimates.items()})

        if draw := planner.next_draw(groups):
            continue
        models = yield from pool.models(partition)
        if not planner.candidates:
            break
        run.report("certifying")
        plans = planner.attempt(groups, models)
        if (yield from certifier.certify_together(plans, planner.alpha, allowances.for_attempt)):
            break
        # The failed attempt's rows are paid for, and the next round trains on them too.
        draw = planner.draw_after_failure(groups)

    if certifier.all_certified(models):
        return Outcome(models)
    run.report("closing")
    advice = yield from close(task, allowances, models, estimates)
    could_split = not task.settings.personalized and run.may_refit
    personalize = could_split and bool((yield from split(pool, partition[0])))
    advice = replace(advice, more_budget=planner.short_of_budget, personalize=personalize)
    return Outcome(models, advice)
