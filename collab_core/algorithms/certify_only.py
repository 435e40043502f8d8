"""Testing finished models, and learning nothing."""

from collections.abc import Mapping
from dataclasses import replace

from collab_core.algorithms.fixed_tests import bound_and_validate, even_shares
from collab_core.algorithms.recalibration import recalibrated
from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.closing import close
from collab_core.algorithms.subgroups import ColumnFacts, fix_subgroups
from collab_core.algorithms.task import Advice, Fitted, Outcome, Task, models_of
from collab_core.certify.site_tests import SequentialPlan
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion, Target
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import RateEstimate, SiteEstimate, fewest_rows
from collab_core.stats.forecast import Belief, evidence_to_pass

_EXPECTED_RATE = 0.6  # of a limit: nobody asks to certify a model that they expect to fail
_EASY_TESTS = 100  # enough for a rate up to about 0.93 of its limit
_LEAST_CHANCE = 0.02  # there is no better model to try next, so a test holds on


def certify_models(fitted: Mapping[str, Fitted], task: Task) -> Steps[Outcome]:
    """The algorithm of `certify`: one attempt at the targets, then bounds for what is left."""
    run = task.run
    run.round += 1
    if task.settings.recalibrate:
        run.report("training")
        fitted = yield from recalibrated(task, models_of(fitted))
    if task.subgroups:
        yield from fix_subgroups(task.subgroups, ColumnFacts(), run, task.certifier)
    run.report("certifying")
    if not task.certifier.targets:
        return (yield from _tightest_bounds(fitted, task))
    return replace((yield from _against_targets(models_of(fitted), task)), fitted=fitted)


def _against_targets(models: Mapping[str, Model], task: Task) -> Steps[Outcome]:
    run = task.run
    allowances = Allowances(task, trains=False)
    yield from attempt(
        models, task, allowances, tuning.ATTEMPT_ALPHA_SHARE * task.certifier.alpha_left
    )
    cut_short = allowances.for_attempt < max(site.block for site in run.sites.values())
    for site in _always_wrong(models, task):
        allowances.spare(site)
    outcome = yield from finish(models, task, allowances)
    if cut_short and not task.certifier.all_certified(models):
        return Outcome(models, replace(outcome.advice, more_budget=True, epsilon=None))
    return outcome


def attempt(
    models: Mapping[str, Model], task: Task, allowances: Allowances, alpha: float
) -> Steps[bool]:
    """One claim for all these sites that have the rows for it. Says whether all are certified."""
    certifier, estimate = task.certifier, _unknown(task)
    fewest = max(fewest_rows(target, alpha) for target in certifier.targets)
    longest = int(_EASY_TESTS * estimate.easy_test(evidence_to_pass(alpha)))
    if task.settings.per_class or task.subgroups:
        longest = max(allowances.sizes.values())  # the class may be of any rarity
    rooms = {site: min(longest, allowances.to_attempt(site)) for site in models}
    rooms = {site: room for site, room in rooms.items() if room >= fewest}
    # A site that cannot pass fails the claim at no cost. It must stay in the claim, because its
    # classes were read off its test rows too.
    doomed = _always_wrong(models, task)
    if any(target.metric.needs_positives for target in certifier.targets):
        doomed += filter(task.run.lacks_positives, models)
    rooms |= {site: 0 for site in doomed if site in rooms}
    plans = {
        site: SequentialPlan(models[site], estimate, room, room, least_chance=_LEAST_CHANCE)
        # The smallest first, since they are the likeliest to fail.
        for site, room in sorted(rooms.items(), key=lambda item: item[1])
    }
    if plans:
        yield from certifier.certify_together(plans, alpha, allowances.for_attempt)
    return certifier.all_certified(models)


def finish(models: Mapping[str, Model], task: Task, allowances: Allowances) -> Steps[Outcome]:
    """Bounds for the sites that no attempt has certified."""
    certifier = task.certifier
    if certifier.all_certified(models):
        return Outcome(models)
    task.run.report("closing")
    seen = certifier.last_attempt
    estimates = {site: _unknown(task).after(seen.get(site, Confusion())) for site in models}
    return Outcome(models, (yield from close(task, allowances, models, estimates)))


def _unknown(task: Task) -> SiteEstimate:
    def rate(target: Target) -> RateEstimate:
        mean = _EXPECTED_RATE * target.limit
        belief = Belief(2, 2 * (1 - mean) / mean)
        return RateEstimate(target, belief, None if target.metric.counts_all else Belief(1, 1))

    return SiteEstimate(tuple(map(rate, task.certifier.targets)))


def _always_wrong(models: Mapping[str, Model], task: Task) -> list[str]:
    """Sites that have none of their model's classes. A test there would only use up rows."""
    return [site for site, model in models.items() if not task.run.has_any(site, model.classes)]


def _tightest_bounds(fitted: Mapping[str, Fitted], task: Task) -> Steps[Outcome]:
    run, models = task.run, models_of(fitted)
    rooms = {site: run.fresh_rows(site) for site in models}
    rooms |= dict.fromkeys(_always_wrong(models, task), 0)
    sizes = even_shares(run, rooms, run.budget_left)
    validated = yield from bound_and_validate(task, fitted, sizes, {})
    empty = {name: site.block for name, site in run.sites.items() if not site.capacity}
    advice = Advice(empty, more_budget=any(rooms[site] and not sizes[site] for site in models))
    return Outcome(models, advice, fitted, validated)
