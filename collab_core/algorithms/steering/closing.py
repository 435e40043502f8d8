"""The end of a run that fell short: honest bounds for the other sites, and advice."""

import math
from collections.abc import Mapping

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.task import Advice, Task
from collab_core.certify.site_tests import FixedPlan, SequentialPlan
from collab_core.models.model import Model
from collab_core.protocol.metrics import ERROR, MISS_RATE, Target
from collab_core.protocol.queries import Steps
from collab_core.stats.estimates import RateEstimate, SiteEstimate, chances
from collab_core.stats.forecast import chance_to_pass, evidence_to_pass, rows_to_pass

_Models = Mapping[str, Model]
_Estimates = Mapping[str, SiteEstimate]
_LIKELY = 0.9  # the chance at which an epsilon is suggested
_GOOD, _MIGHT_BE_GOOD = 0.9, 0.02  # a rate over its limit, and a chance of being under it
_TEST_SHARE, _TEST_SHARE_OF_BUDGET, _LONGEST_TEST = 0.4, 0.7, 4_000  # that a new run would have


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
        enough = int(min(max(tuning.RARE_ROWS / rarest, tuning.CLOSING_ROWS), tuning.MOST_CLOSING))
        longest = max(enough, tuning.CLOSING_EASY_TESTS * estimate.easy_test(evidence))
        available = min(allowances.to_close(site), run.budget_left / len(open_sites))
        rows = run.whole_blocks(site, min(available, longest))
        chance = chances([estimate], evidence, np.array([float(rows)]))[0]
        if rows > enough and chance > tuning.CLOSING_CHANCE:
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
    """Each gets the alpha that separate bounds would divide. Gives what is then believed."""
    certifier, sites = task.certifier, _open_sites(task, models)
    alpha = certifier.chain_alpha or certifier.alpha_left / 2
    evidence, plans, passing = evidence_to_pass(alpha), {}, {}
    for site in sites if len(sites) > 2 else ():
        longest = tuning.CLOSING_EASY_TESTS * estimates[site].easy_test(evidence)
        rows = task.run.whole_blocks(site, min(allowances.to_attempt(site), longest))
        passing[site] = chances(
            [estimates[site]], evidence, np.array([rows], float), last_look=True
        )[0]
        if passing[site] > tuning.CLOSING_CHANCE:
            plans[site] = SequentialPlan(models[site], estimates[site], rows, rows)
    waiting, size = (
        sorted(plans, key=lambda site: -passing[site]),
        len(plans) if task.run.labelling else 1,
    )
    if waiting and allowances.for_attempt and not certifier.chain_sites >= set(waiting):
        certifier.open_chain(waiting, certifier.alpha_left / 2)
    while waiting and certifier.chain_sites >= set(waiting):
        wave, waiting, size = waiting[:size], waiting[size:], 2 * size
        yield from certifier.extend_chain(
            {site: plans[site] for site in wave}, allowances.for_attempt
        )
        seen = certifier.last_attempt
        estimates = {**estimates, **{site: estimates[site].after(seen[site]) for site in seen}}
    return estimates


def advise(task: Task, allowances: Allowances, models: _Models, estimates: _Estimates) -> Advice:
    run, certifier = task.run, task.certifier
    seen = {s: found.seen for s, model in models.items() if (found := certifier.finding(s, model))}
    informed = {site: estimates[site].after(seen[site]) for site in seen}
    # A new run starts with the whole of delta.
    evidence = evidence_to_pass(sum(spend.alpha for spend in certifier.spends) / 2)
    rows_needed: dict[str, int] = {}
    positives_needed, small_groups = {}, {}
    for site, estimate in informed.items():
        size = run.sites[site].rows
        if size is None or certifier.is_certified(site, models[site]):
            continue
        for rate in estimate.rates:
            metric = rate.target.metric
            if metric.needs_positives and 2 * metric.counted(seen[site]) < seen[site].positives:
                continue  # a good model would call more rows positive, so the table is not to blame
            if metric.group and _is_met(task, site, models[site], rate.target):
                continue
            counted = _rows_needed(rate, size, evidence) / allowances.reserve_share
            share = rate.counted_share
            if metric.group and counted / share > size:
                in_group = (
                    counted
                    / share
                    * max(share, seen[site].within(metric.group).rows / max(1, seen[site].rows))
                )
                small_groups[site, metric.group] = int(_round_up(in_group))
                if seen[site].rows and not seen[site].within(metric.group).rows:
                    continue  # nothing says how large a table would hold that many
            if counted / share > max(size, rows_needed.get(site, 0)):
                rows_needed[site] = int(_round_up(counted / share))
                if metric is MISS_RATE:
                    has = 0 if run.lacks_positives(site) else max(1, round(size * share))
                    positives_needed[site] = (has, int(_round_up(counted)))
    testable = all(run.queries_left(site) > 1 for site in run.sites)
    epsilon = _likely_epsilon(task, allowances, informed, evidence) if testable else None
    capped = tuple(filter(allowances.is_capped, run.sites))
    return Advice(rows_needed, positives_needed, epsilon, capped=capped, small_groups=small_groups)


def _is_met(task: Task, site: str, model: Model, target: Target) -> bool:
    finding = task.certifier.finding(site, model)
    return finding is not None and finding.bounds.get(target.metric, 1) <= target.limit


def _rows_needed(rate: RateEstimate, size: int, evidence: float) -> float:
    """Test rows that count for the target, if it fails for want of them and not of a good model."""
    belief, limit = rate.belief, rate.target.limit
    hopeless_size = size * rate.counted_share < rows_to_pass(0.0, limit, evidence)
    might_be_good = rate.counted or belief.chance_below(limit) > _MIGHT_BE_GOOD
    if not ((hopeless_size and might_be_good) or rate.rate_over_limit < _GOOD):
        return 0
    expected = belief.mean if rate.rate_over_limit < _GOOD else limit / 2
    return 2 * float(rows_to_pass(expected, limit, evidence))  # so that most runs would pass


def _likely_epsilon(
    task: Task, allowances: Allowances, estimates: _Estimates, evidence: float
) -> float | None:
    """The least epsilon at which models like these would probably pass at every site."""
    if [target.metric for target in task.certifier.targets] != [ERROR]:
        return None
    budget_each = (task.run.budget or math.inf) / len(estimates)
    longest = min(_TEST_SHARE_OF_BUDGET * budget_each, _LONGEST_TEST)
    limits = np.array([min(_TEST_SHARE * allowances.sizes[site], longest) for site in estimates])
    errors = np.array([estimate.rates[0].belief.scenarios for estimate in estimates.values()])
    epsilon = task.certifier.epsilon
    while (epsilon := _round_up(epsilon * 1.02)) < 1:
        if chance_to_pass(errors, epsilon, evidence, limits).prod() >= _LIKELY:
            return epsilon
    return None


def _round_up(value: float) -> float:
    """To two significant digits."""
    digits = 1 - math.floor(math.log10(value))
    return round(math.ceil(value * 10.0**digits) / 10.0**digits, digits)
