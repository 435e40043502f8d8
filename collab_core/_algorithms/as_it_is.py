"""Testing finished models, and learning nothing."""

from collections.abc import Mapping

from collab_core._algorithms.contract import Advice, Outcome, Task
from collab_core._algorithms.steering.allowances import Allowances
from collab_core._algorithms.steering.closing import close
from collab_core._algorithms.steering.planner import ALPHA_SHARE
from collab_core._models.model import Model
from collab_core._queries import Steps
from collab_core._stats.forecast import Belief, evidence_to_pass
from collab_core._stats.prospects import Guess, Prospect, fewest_rows
from collab_core._stats.trials import FixedPlan, SequentialPlan
from collab_core._targets import Confusion, Rate, Target

_EXPECTED_STRAIN = 0.6  # of a limit: nobody asks to certify a model that they expect to fail
_EASY_TESTS = 100  # enough for a rate up to about 0.93 of its limit
_LEAST_CHANCE = 0.02  # there is no better model to try next, so a test holds on


def certify_models(models: Mapping[str, Model], task: Task) -> Steps[Outcome]:
    task.study.round += 1
    task.study.report("certifying")
    if not task.certifier.targets:
        yield from _tightest_bounds(models, task)
        empty = [
            site for site in models if not task.study.fresh_rows(site) + task.study.frontier(site)
        ]
        return Outcome(models, Advice({site: task.study.sites[site].block for site in empty}))
    allowances = Allowances(task, trains=False)
    yield from attempt(models, task, allowances, ALPHA_SHARE * task.certifier.alpha_left)
    return (yield from finish(models, task, allowances))


def attempt(
    models: Mapping[str, Model], task: Task, allowances: Allowances, alpha: float
) -> Steps[bool]:
    """One claim for all these sites that have the rows for it. Says whether all are certified."""
    certifier, prospect = task.certifier, _unknown(task)
    fewest = max(fewest_rows(target, alpha) for target in certifier.targets)
    longest = int(_EASY_TESTS * prospect.easy_test(evidence_to_pass(alpha)))
    if any(target.kind is not Rate.ERROR for target in certifier.targets):
        longest = max(allowances.sizes.values())  # the class may be of any rarity
    rooms = {site: min(longest, allowances.to_attempt(site)) for site in models}
    plans = {
        site: SequentialPlan(models[site], prospect, room, room, least_chance=_LEAST_CHANCE)
        # The smallest first, since they are the likeliest to fail.
        for site, room in sorted(rooms.items(), key=lambda item: item[1])
        if room >= fewest
    }
    if plans:
        yield from certifier.certify_together(plans, alpha, allowances.for_attempt)
    return all(certifier.is_certified(site, model) for site, model in models.items())


def finish(models: Mapping[str, Model], task: Task, allowances: Allowances) -> Steps[Outcome]:
    """Bounds for the sites that no attempt has certified."""
    certifier = task.certifier
    if all(certifier.is_certified(site, model) for site, model in models.items()):
        return Outcome(models)
    task.study.report("closing")
    seen = certifier.last_attempt
    prospects = {site: _unknown(task).after(seen.get(site, Confusion())) for site in models}
    return Outcome(models, (yield from close(task, allowances, models, prospects)))


def _unknown(task: Task) -> Prospect:
    def guess(target: Target) -> Guess:
        mean = _EXPECTED_STRAIN * target.limit
        belief = Belief(2, 2 * (1 - mean) / mean)
        return Guess(target, belief, None if target.kind is Rate.ERROR else Belief(1, 1))

    return Prospect(tuple(map(guess, task.certifier.targets)))


def _tightest_bounds(models: Mapping[str, Model], task: Task) -> Steps[None]:
    """The budget is shared evenly, and what small sites cannot use goes to the others."""
    study, left, plans = task.study, task.study.budget_left, {}
    for i, site in enumerate(sorted(models, key=study.fresh_rows)):
        rows = study.whole_blocks(site, min(study.fresh_rows(site), left // (len(models) - i)))
        plans[site], left = FixedPlan(models[site], rows), left - rows
    kinds = [Rate.ERROR] if study.positive is None else list(Rate)
    yield from task.certifier.bound_each(plans, task.certifier.alpha_left, kinds)
