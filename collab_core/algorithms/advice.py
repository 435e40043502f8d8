"""Why a run fell short, and what would help. These are estimates, and none is guaranteed."""

import math
from collections.abc import Mapping

import numpy as np

from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.task import Advice, Task
from collab_core.models.model import Model
from collab_core.outcomes.metrics import ERROR, MISS_RATE, Confusion, Target
from collab_core.stats.estimates import RateEstimate, SiteEstimate
from collab_core.stats.forecast import chance_to_pass, evidence_to_pass, rows_to_pass

_Models = Mapping[str, Model]
_Estimates = Mapping[str, SiteEstimate]

_MOST_OF_A_SITE = 0.5
_LIKELY = 0.9  # the chance at which an epsilon is suggested
_GOOD, _MIGHT_BE_GOOD = 0.9, 0.02  # a rate over its limit, and a chance of being under it
_TEST_SHARE, _TEST_SHARE_OF_BUDGET, _LONGEST_TEST = 0.4, 0.7, 4_000  # that a new run would have


def advise(task: Task, allowances: Allowances, models: _Models, estimates: _Estimates) -> Advice:
    run, certifier = task.run, task.certifier
    seen = {s: found.seen for s, model in models.items() if (found := certifier.finding(s, model))}
    informed = {site: estimates[site].after(seen[site]) for site in seen}
    # A new run starts with the whole of delta.
    evidence = evidence_to_pass(sum(spend.alpha for spend in certifier.spends) / 2)
    shortages = _Shortages()
    for site, estimate in informed.items():
        size = run.sites[site].test_rows
        if size is None or certifier.is_certified(site, models[site]):
            continue
        for rate in estimate.rates:
            if _table_may_be_to_blame(task, site, models[site], rate.target, seen[site]):
                counted = _rows_needed(rate, size, evidence) / allowances.test_share_at(site)
                shortages.note(site, size, rate, counted, seen[site], run.lacks_positives(site))
    testable = all(run.queries_left(site) > 1 for site in run.sites)
    epsilon = _likely_epsilon(task, allowances, informed, evidence) if testable else None
    capped = tuple(filter(allowances.is_capped, run.sites))
    return Advice(
        shortages.rows,
        shortages.positives,
        epsilon,
        capped=capped,
        small_subgroups=shortages.subgroups,
    )


def _table_may_be_to_blame(
    task: Task, site: str, model: Model, target: Target, seen: Confusion
) -> bool:
    metric, finding = target.metric, task.certifier.finding(site, model)
    # A good model would have called more rows positive.
    is_too_timid = metric.needs_positives and 2 * metric.counted(seen) < seen.positives
    is_met = finding is not None and finding.bounds.get(metric, 1) <= target.limit
    return not (is_too_timid or (metric.subgroup and is_met))


class _Shortages:
    """How large the sites and subgroups would have to be that are too small for their tests."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.positives: dict[str, tuple[int, int]] = {}  # how many there are, and are needed
        self.subgroups: dict[tuple[str, str], int] = {}

    def note(
        self,
        site: str,
        size: int,
        rate: RateEstimate,
        counted: float,
        seen: Confusion,
        lacks_positives: bool,
    ) -> None:
        """For a target that needs so many rows which are `counted` for it."""
        metric, share = rate.target.metric, rate.counted_share
        if (needed := counted / share) <= size:
            return
        if metric.subgroup:
            in_group = seen.within(metric.subgroup).rows
            group_share = max(share, in_group / max(1, seen.rows))
            if group_share < _MOST_OF_A_SITE:  # or else it is the site that is too small
                self.subgroups[site, metric.subgroup] = int(_round_up(needed * group_share))
            if seen.rows and not in_group:
                return  # nothing says how large a table would hold that many
        if needed > self.rows.get(site, 0):
            self.rows[site] = int(_round_up(needed))
            if metric is MISS_RATE:
                has = 0 if lacks_positives else max(1, round(size * share))
                self.positives[site] = has, int(_round_up(counted))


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
