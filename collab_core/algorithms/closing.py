"""The end of a run that fell short: honest bounds for the sites that are not certified."""

from collections.abc import Mapping

import numpy as np

from collab_core.algorithms import tuning
from collab_core.algorithms.advice import advise
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.task import Advice, Task
from collab_core.certify.site_tests import FixedPlan, SequentialPlan
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import SiteEstimate, chances
from collab_core.stats.forecast import evidence_to_pass

_Models = Mapping[str, Model]
_Estimates = Mapping[str, SiteEstimate]
# A site that has at least this chance of passing yet gets a test that can certify it, as long as so
# many tests of a good model. A higher chance, or fewer tests, make a failed run cheaper, and
# certify fewer of its sites.
_CLOSING_CHANCE, _CLOSING_EASY_TESTS = 0.3, 6
# A bound for a rare class wants so many rows of it, among at most so many. Higher: tighter, dearer.
_RARE_ROWS, _MOST_CLOSING = 50, 2_000


def close(
    task: Task, allowances: Allowances, models: _Models, estimates: _Estimates
) -> Steps[Advice]:
    """Spend the rest of delta on bounds for each site that is not certified."""
    run, certifier = task.run, task.certifier
    estimates = yield from _chain_of_likely_sites(task, allowances, models, estimates)
    if not (open_sites := _open_sites(task, models)):
        return Advice()
    evidence = evidence_to_pass(certifier.alpha_left / len(open_sites) / len(certifier.targets))
    plans: dict[str, SequentialPlan | FixedPlan] = {}
    for site in open_sites:
        estimate = estimates[site]
        rarest = min(rate.counted_share for rate in estimate.rates)
        enough = int(min(max(_RARE_ROWS / rarest, tuning.CLOSING_ROWS), _MOST_CLOSING))
        longest = max(enough, _CLOSING_EASY_TESTS * estimate.easy_test(evidence))
        available = min(allowances.to_close(site), run.budget_left / len(open_sites))
        rows = run.whole_blocks(site, min(available, longest))
        chance = chances([estimate], evidence, np.array([float(rows)]))[0]
        if rows > enough and chance > _CLOSING_CHANCE:
            plans[site] = SequentialPlan(models[site], estimate, rows, rows, enough)
        else:
            plans[site] = FixedPlan(models[site], min(rows, enough))
    yield from certifier.bound_each(plans, certifier.alpha_left)
    return advise(task, allowances, models, estimates)


def _open_sites(task: Task, models: _Models) -> list[str]:
    return [site for site in task.run.sites if not task.certifier.is_certified(site, models[site])]


def _chain_of_likely_sites(
    task: Task, allowances: Allowances, models: _Models, estimates: _Estimates
) -> Steps[_Estimates]:
    """Tries the likeliest sites one after another, and gives the estimates that follow from that.

    In a chain, each gets the whole of the alpha that separate bounds would have to divide.
    """
    certifier, sites = task.certifier, _open_sites(task, models)
    alpha = certifier.chain_alpha or certifier.alpha_left / 2
    evidence, plans, passing = evidence_to_pass(alpha), {}, {}
    for site in sites if len(sites) > 2 else ():
        longest = _CLOSING_EASY_TESTS * estimates[site].easy_test(evidence)
        rows = task.run.whole_blocks(site, min(allowances.to_attempt(site), longest))
        passing[site] = chances(
            [estimates[site]], evidence, np.array([rows], float), last_look=True
        )[0]
        if passing[site] > _CLOSING_CHANCE:
            plans[site] = SequentialPlan(models[site], estimates[site], rows, rows)
    waiting = sorted(plans, key=lambda site: -passing[site])
    size = len(plans) if task.run.looks else 1
    if waiting and allowances.for_attempt and not certifier.chain_sites >= set(waiting):
        certifier.open_chain(waiting, certifier.alpha_left / 2)
    while waiting and certifier.chain_sites >= set(waiting):
        batch, waiting, size = waiting[:size], waiting[size:], 2 * size
        yield from certifier.extend_chain(
            {site: plans[site] for site in batch}, allowances.for_attempt
        )
        seen = certifier.last_attempt
        estimates = {**estimates, **{site: estimates[site].after(seen[site]) for site in seen}}
    return estimates
