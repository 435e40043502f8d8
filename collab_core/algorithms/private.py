"""Learning where some sites add noise.

Every fit spends its rows' budget, so there are few, each on new rows, and sites are not regrouped.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.assessment import estimates_from
from collab_core.algorithms.steering.closing import close
from collab_core.algorithms.steering.private_group import PrivateGroup
from collab_core.algorithms.subgroups import fix_subgroups
from collab_core.algorithms.task import Fitted, Outcome, Task, models_of
from collab_core.certify.site_tests import SequentialPlan
from collab_core.learners.registry import LearnerName
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.moments import NO_MOMENTS
from collab_core.stats.estimates import SiteEstimate, chances, fewest_rows, lengths
from collab_core.stats.forecast import evidence_to_pass


def trains_with_noise(task: Task) -> bool:
    lends = any(site.privacy and site.share.sums for site in task.run.sites.values())
    return lends and task.settings.learner == LearnerName.TREES


def learn_privately(task: Task, *, together: bool) -> Steps[Outcome]:
    """Fit on some rows, and on all the rest that may train if that is not enough. Then attempt."""
    run, certifier, allowances = task.run, task.certifier, Allowances(task, noisy=True)
    partition = [tuple(run.sites)] if together else [(site,) for site in run.sites]
    groups = [PrivateGroup(task, allowances, sites) for sites in partition]
    fitted: dict[str, Fitted] = {}
    estimates: dict[str, SiteEstimate] = {}
    if task.subgroups:
        yield from fix_subgroups(task.subgroups, NO_MOMENTS, run, certifier)
    for stage in range(tuning.PRIVATE_STAGES):
        run.round += 1
        run.report("drawing")
        budget, unjudged = allowances.for_training / len(groups), set(run.sites)
        for group, sites in zip(groups, partition, strict=True):
            if not stage or group.can_go_on:
                fit = yield from group.train(stage, budget)
                seen = {site: fit.held_out.get(site, Confusion()) for site in sites}
                estimates |= estimates_from(seen, certifier.targets, {})
                fitted |= {site: fit.fitted_for(site) for site in sites}
                unjudged -= fit.held_out.keys()
        run.report("training", {site: estimate.worst_rate for site, estimate in estimates.items()})
        is_last = stage + 1 == tuning.PRIVATE_STAGES or not any(g.can_go_on for g in groups)
        if plans := _plans(task, allowances, models_of(fitted), estimates, unjudged, is_last):
            run.report("certifying")
            alpha = tuning.ATTEMPT_ALPHA_SHARE * certifier.alpha_left
            if (yield from certifier.certify_together(plans, alpha, allowances.for_attempt)):
                break
            seen = certifier.last_attempt
            estimates |= {site: estimates[site].after(seen[site]) for site in seen}
            is_last |= len(plans) == len(run.sites) and not all(map(allowances.to_attempt, seen))
        if is_last:
            break
    if certifier.all_certified(models_of(fitted)):
        return Outcome.of(fitted)
    run.report("closing")
    advice = yield from close(task, allowances, models_of(fitted), estimates)
    noisy = tuple(site for group in groups if group.is_drowned for site in group.private)
    return Outcome.of(fitted, replace(advice, more_budget=allowances.budget_is_spent, noisy=noisy))


def _plans(
    task: Task,
    allowances: Allowances,
    models: Mapping[str, Model],
    estimates: Mapping[str, SiteEstimate],
    unjudged: Collection[str],
    is_last: bool,
) -> dict[str, SequentialPlan]:
    """Tests for an attempt, most doubtful first, unless more training would be the better buy."""
    alpha = tuning.ATTEMPT_ALPHA_SHARE * task.certifier.alpha_left
    fewest = max(fewest_rows(target, alpha) for target in task.certifier.targets)
    rooms = {site: room for site in models if (room := allowances.to_attempt(site)) >= fewest}
    if not rooms:
        return {}
    expected, limits = [estimates[site] for site in rooms], np.array([*rooms.values()], dtype=float)
    passing = chances(expected, evidence_to_pass(alpha), limits, last_look=True)
    # More training would tell nothing of a site that lends none.
    judged = passing[[site not in unjudged for site in rooms]]
    rows = lengths(expected, evidence_to_pass(alpha), limits).sum()
    is_promising = (
        judged.prod() >= tuning.SAFE_ENOUGH and rows <= tuning.TEST_PER_ROW_SPENT * task.run.spent
    )
    if not (is_promising or (is_last and passing.prod() >= tuning.PRIVATE_WORTH_TRYING)):
        return {}
    doubts = dict(zip(rooms, passing, strict=True))
    return {
        site: SequentialPlan(
            models[site], estimates[site], rooms[site], rooms[site], least_chance=0.02
        )
        for site in sorted(rooms, key=doubts.__getitem__)
    }
