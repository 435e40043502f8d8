"""Each site's error now, and with more training, estimated from rows already paid for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import betaln, softmax

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.asking import Asking
from collab_core.algorithms.steering.groups import GroupFit
from collab_core.algorithms.steering.learning_curve import LearningCurve, compared
from collab_core.algorithms.steering.noisy_group import as_exact
from collab_core.algorithms.steering.pool import Pool
from collab_core.algorithms.steering.summed_group import SummedGroup
from collab_core.algorithms.task import Task
from collab_core.data.rows import Floats
from collab_core.protocol.metrics import Confusion, Target
from collab_core.protocol.queries import Steps
from collab_core.run.state import RunState
from collab_core.stats.estimates import RateEstimate, SiteEstimate
from collab_core.stats.forecast import Belief

# How much sites' errors may differ, as the standard deviation over the mean.
_DISPERSIONS = np.geomspace(0.05, 3, 12)
_POWERS = (0, 0.3, 0.6)  # of the model's doubt at a site, that its error may follow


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
    asking: Asking | None = None,
) -> Steps[list[GroupEstimate]]:
    """Fit each group of sites, and estimate how its model does at each."""
    estimated = []
    for sites in partition:
        group = yield from pool.group(sites)
        trend, on_random_rows = (yield from asking.judge(group)) if asking else (None, {})
        curve = trend or compared(group.comparison, group.size)
        others = [site for site in sites if site not in group.training_sites]
        probes = yield from _probe(task.run, pool, allowances, group, others)
        seen = group.held_out | {site: probes.get(site, Confusion()) for site in others}
        if task.run.partitions and type(group) is SummedGroup:
            seen |= yield from _by_subgroup(task.run, allowances, group)
        # The fit on all the rows is better than those that were judged.
        handicaps = {
            s: curve.at_least().factor(group.fitted_share(s)) for s in group.training_sites
        }
        seen |= on_random_rows
        handicaps |= dict.fromkeys(on_random_rows, 1.0)
        estimates = estimates_from(
            seen, task.certifier.targets, handicaps, {} if trend else group.doubts
        )
        is_drowned = not set(pool.drowned).isdisjoint(sites)
        estimated.append(GroupEstimate(group.size, estimates, curve, is_drowned))
    return estimated


def estimates_from(
    seen: Mapping[str, Confusion],
    targets: Sequence[Target],
    handicaps: Mapping[str, float],
    doubts: Mapping[str, float] | None = None,
) -> dict[str, SiteEstimate]:
    """Estimates from counts. `handicaps` divide mistakes that were counted for a worse model.

    `doubts` are the errors that the model's own probabilities foretell.
    """
    rates = []
    for target in targets:
        metric = target.metric
        tallies = {site: metric.tally(confusion) for site, confusion in seen.items()}
        counts = {site: (tally.rows, seen[site].rows) for site, tally in tallies.items()}
        if metric.group and not any(its.groups for its in seen.values()):  # nothing is known of it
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
    """Score sites that lend no rows: on all that is paid for, and in step with training."""
    if not sites:
        return {}
    share = group.size / len(group.training_sites) * tuning.PROBE_SHARE
    affordable = allowances.for_training / len(sites)
    spans = {}
    for site in filter(run.may_steer, sites):
        paid, earlier = run.frontier(site), pool.probed.get(site, [])
        # With noise, a few probes share some rows' allowance. Rows that did other work have none.
        goes_on = len(earlier) % tuning.PROBES and earlier[-1].stop == paid
        start = 0 if not run.sites[site].privacy else earlier[-1].start if goes_on else paid
        wanted = min(start + share, paid + affordable, allowances.before_reserve(site))
        wanted = run.labelled_to(site) if site in run.labelling else wanted
        if span := range(start, max(paid, run.whole_blocks(site, wanted))):
            spans[site], pool.probed[site] = span, [*earlier * bool(goes_on), span]
    portion, models = 1 / tuning.PROBES, {site: group.model_for(site) for site in spans}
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
        wanted = start + max(tuning.GROUP_PROBE_SHARE * start, tuning.SURVEY_ROWS / 2)
        stop = run.whole_blocks(site, min(wanted, paid + budget, allowances.before_reserve(site)))
        stop = run.labelled_to(site) if site in run.labelling else stop
        if span := range(start, max(paid, stop)):
            spans[site] = span
    return (yield from run.score(spans, {site: group.model_for(site) for site in spans}))


def shrink(
    counts: Mapping[str, tuple[float, int]], doubts: Mapping[str, float] | None = None
) -> dict[str, Belief]:
    """Pull each site's (mistakes, rows) toward the others', as far as the sites look alike.

    Steering on raw rates chases noise: with 30 rows a site, some site always looks bad. The model's
    doubt on those rows is steadier, and is followed as far as it explains the mistakes.
    """
    mistakes, rows = np.array(list(counts.values()), dtype=float).T
    hits, doubts = rows - mistakes, doubts or {}
    usual = np.mean([*doubts.values()] or [1.0])
    relative = np.array([doubts.get(site, usual) / usual for site in counts]).clip(0.1, 10)

    def means(strength: float, power: float) -> Floats:
        factors: Floats = relative**power
        return (factors * _site_mean(mistakes, rows, factors, strength)).clip(1e-9, 1 - 1e-9)

    # Each candidate is a beta prior, worth `strength` rows, around the others' rate.
    candidates, log_likelihoods = [], []
    rate = (mistakes.sum() + 0.5) / (rows.sum() + 1)
    for dispersion, power in product(_DISPERSIONS, _POWERS if doubts else [0]):
        strength = max(1.0, (1 - rate) / (rate * dispersion**2) - 1)
        a = strength * means(strength, power)
        candidates.append((math.log(strength), power))
        log_likelihoods.append(
            (betaln(a + mistakes, strength - a + hits) - betaln(a, strength - a)).sum()
        )
    log_strength, power = np.average(candidates, axis=0, weights=softmax(log_likelihoods))
    strength = math.exp(log_strength)
    mean = means(strength, power)
    borrowed = 1 / (1 / strength + 1 / (rows.sum() - rows + 1))
    # A site that has lent nothing may be unlike those that have.
    borrowed = np.where(rows > 0, borrowed, borrowed.clip(max=tuning.STRANGER_MISTAKES / mean))
    worth = rows + borrowed
    rates = (mistakes + borrowed * mean) / worth
    if doubts:  # a site's own offset moves from fit to fit, and its error with it
        worth = 1 / (1 / worth + tuning.OFFSET_DRIFT * rates / (1 - rates) / rows.clip(1))
    return {s: Belief(n * p, n * (1 - p)) for s, n, p in zip(counts, worth, rates, strict=True)}


def _site_mean(mistakes: Floats, rows: Floats, factors: Floats, strength: float) -> float:
    """The mean error over sites. Hard sites lend more rows, and must not count for more."""
    weights = 1 / (1 + rows / strength)
    return float(
        (weights @ mistakes + 0.5 * weights.mean()) / (weights @ (rows * factors) + weights.mean())
    )
