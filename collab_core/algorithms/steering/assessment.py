"""Each site's error now, and with more training, estimated from rows already paid for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from collab_core.algorithms import tuning
from collab_core.algorithms.allowances import Allowances
from collab_core.algorithms.steering.draws import Drawing
from collab_core.algorithms.steering.learning_curve import LearningCurve, compared
from collab_core.algorithms.task import Task
from collab_core.learners.groups.group_fit import GroupFit
from collab_core.learners.groups.noisy_group import as_exact
from collab_core.learners.groups.pool import Pool
from collab_core.learners.groups.summed_group import SummedGroup
from collab_core.outcomes.metrics import Confusion, Target
from collab_core.protocol.queries import Steps
from collab_core.run.state import RunState
from collab_core.stats.estimates import RateEstimate, SiteEstimate
from collab_core.stats.shrinking import shrink

# The rows that are scored at a site that does not train, over those of one that does; and the
# share of a site's summed rows that are scored to see its subgroups. Higher: surer, dearer.
_PROBE_SHARE, _GROUP_PROBE_SHARE = 0.5, 0.3
# The probes that share some rows' privacy allowance. Higher: fewer rows, and more noise in each.
_PROBES = 6


@dataclass(frozen=True)
class GroupEstimate:
    """For sites that share a model: its training rows, errors and learning curve."""

    rows: int
    estimates: Mapping[str, SiteEstimate]
    curve: LearningCurve
    is_drowned: bool = False  # noise, more than its rows, held its model back

    @property
    def typical_rate_over_limit(self) -> float:
        return float(np.median([site.rate_over_limit for site in self.estimates.values()]))


def assess(
    task: Task,
    pool: Pool,
    allowances: Allowances,
    partition: Sequence[Sequence[str]],
    drawing: Drawing | None = None,
) -> Steps[list[GroupEstimate]]:
    """Fit each group of sites, and estimate how its model does at each."""
    estimated = []
    for sites in partition:
        group = yield from pool.group(sites)
        task.so_far.update({site: partial(group.fitted_for, site) for site in sites})
        trend, on_random_rows = (yield from drawing.judge(group)) if drawing else (None, {})
        curve = trend or compared(group.comparison, group.size)
        others = [site for site in sites if site not in group.training_sites]
        probes = yield from _probe(task.run, pool, allowances, group, others)
        seen = group.held_out | {site: probes.get(site, Confusion()) for site in others}
        if task.run.partitions and type(group) is SummedGroup:
            seen |= yield from _by_subgroup(task.run, allowances, group)
        # The fit on all the rows is better than those that were judged.
        credit = curve.cautious().factor
        handicaps = {s: credit(group.fitted_share(s)) for s in group.training_sites}
        seen |= on_random_rows
        handicaps |= dict.fromkeys(on_random_rows, 1.0)
        estimates = estimates_from(
            seen, task.certifier.targets, handicaps, {} if trend else group.doubts
        )
        estimates = task.certifier.for_claims(estimates)
        is_drowned = not set(pool.drowned).isdisjoint(sites)
        estimated.append(GroupEstimate(group.size, estimates, curve, is_drowned))
    return estimated


def estimates_from(
    seen: Mapping[str, Confusion],
    targets: Sequence[Target],
    handicaps: Mapping[str, float] | None = None,
    doubts: Mapping[str, float] | None = None,
) -> dict[str, SiteEstimate]:
    """Estimates from counts. `handicaps` divide mistakes that were counted for a worse model.

    `doubts` are the errors that the model's own probabilities foretell.
    """
    rates, handicaps = [], handicaps or {}
    for target in targets:
        metric = target.metric
        tallies = {site: metric.tally(confusion) for site, confusion in seen.items()}
        counts = {site: (tally.rows, seen[site].rows) for site, tally in tallies.items()}
        if metric.subgroup and not any(
            its.subgroups for its in seen.values()
        ):  # nothing is known of it
            tallies = {site: metric.overall.tally(its) for site, its in seen.items()}
            counts = dict.fromkeys(seen, (0, 0))
        beliefs = shrink(
            {
                s: (min(t.rows, t.mistakes / handicaps.get(s, 1)), t.rows)
                for s, t in tallies.items()
            },
            doubts if metric.counts_all else None,
        )
        shares = {} if metric.counts_all else shrink(counts)
        rates.append({site: RateEstimate(target, beliefs[site], shares.get(site)) for site in seen})
    return {site: SiteEstimate(tuple(by_site[site] for by_site in rates)) for site in seen}


def _probe(
    run: RunState, pool: Pool, allowances: Allowances, group: GroupFit, sites: Sequence[str]
) -> Steps[dict[str, Confusion]]:
    """Scores the sites that do not train: on all that is paid for, and in step with training."""
    if not sites:
        return {}
    share = group.size / len(group.training_sites) * _PROBE_SHARE
    affordable = allowances.for_training / len(sites)
    spans = {}
    for site in filter(run.may_steer, sites):
        paid, earlier = run.frontier(site), pool.probed.get(site, [])
        # With noise, a few probes share some rows' allowance. Rows that did other work have none.
        if not (len(earlier) % _PROBES and earlier[-1].stop == paid):
            earlier = []
        start = (earlier[-1].start if earlier else paid) if run.sites[site].privacy else 0
        wanted = min(start + share, paid + affordable, allowances.tests_start(site))
        wanted = run.probe_stop(site, int(wanted))
        if span := range(start, max(paid, run.whole_blocks(site, wanted))):
            spans[site], pool.probed[site] = span, [*earlier, span]
    portion, models = 1 / _PROBES, {site: group.model_for(site) for site in spans}
    seen = yield from run.score(spans, models, portions=dict.fromkeys(spans, portion))
    return {
        s: as_exact(its, run.test_noise(s, portion, certifying=False)) for s, its in seen.items()
    }


def _by_subgroup(
    run: RunState, allowances: Allowances, group: GroupFit
) -> Steps[dict[str, Confusion]]:
    """Sums say nothing of subgroups, so the rows that training will take next are scored."""
    spans, budget = {}, allowances.for_training / len(group.training_sites)
    for site in filter(run.may_steer, group.training_sites):
        start, paid = run.trained_to(site), run.frontier(site)
        wanted = start + max(_GROUP_PROBE_SHARE * start, tuning.SURVEY_ROWS / 2)
        stop = run.whole_blocks(site, min(wanted, paid + budget, allowances.tests_start(site)))
        stop = run.probe_stop(site, stop)
        if span := range(start, max(paid, stop)):
            spans[site] = span
    return (yield from run.score(spans, {site: group.model_for(site) for site in spans}))
