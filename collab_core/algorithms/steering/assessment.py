"""Each site's error now, and with more training, estimated from rows already paid for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln, softmax

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.groups import GroupFit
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


@dataclass(frozen=True)
class LearningCurve:
    """Error against training size: a floor, plus a part that falls as a power of the size."""

    gain: float  # ln(error of a small fit / error of a large one)
    doubt: float  # the standard error of gain
    small: float = tuning.SMALL_FIT_SHARE  # the shares of the rows that those fits saw
    large: float = 1 - tuning.SMALL_FIT_SHARE
    slowest: float = tuning.SLOWEST_POWER

    def factor(self, growth: float) -> float:
        """The error after multiplying the training rows by `growth`, over the error now."""
        gain = max(0.0, self.gain)
        power = min(1.0, max(self.slowest, gain / math.log(self.large / self.small)))
        small, large, ratio = self.small**-power, self.large**-power, math.exp(gain)
        falling = min(1.0, (ratio - 1) / max(1e-9, (small - 1) - ratio * (large - 1)))
        return float(1 - falling + falling * growth**-power)

    def for_planning(self) -> "LearningCurve":
        """For planning: training a little too long costs less than testing too soon."""
        return replace(self, gain=max(0, self.gain) + self.doubt)

    def optimistic(self) -> "LearningCurve":
        return replace(
            self, gain=max(0, self.gain) + 2 * self.doubt, slowest=tuning.OPTIMISTIC_POWER
        )


@dataclass(frozen=True)
class GroupEstimate:
    """For sites that share a model: its training rows, errors and learning curve."""

    rows: int
    estimates: Mapping[str, SiteEstimate]
    curve: LearningCurve

    @property
    def typical_rate_over_limit(self) -> float:
        return float(np.median([site.rate_over_limit for site in self.estimates.values()]))


def assess(
    task: Task, pool: Pool, allowances: Allowances, partition: Sequence[Sequence[str]]
) -> Steps[list[GroupEstimate]]:
    """Fit each group of sites, and estimate how its model does at each."""
    estimated = []
    for sites in partition:
        group = yield from pool.group(sites)
        curve = _learning_curve(group)
        others = [site for site in sites if site not in group.training_sites]
        probes = yield from _probe(task.run, allowances, group, others)
        seen = group.held_out | {site: probes.get(site, Confusion()) for site in others}
        if task.run.partitions and isinstance(group, SummedGroup):
            seen |= yield from _by_subgroup(task.run, allowances, group)
        # The fit on all the rows is better than those that were judged.
        handicaps = {site: curve.factor(group.fitted_share(site)) for site in group.training_sites}
        estimated.append(
            GroupEstimate(
                group.size, estimates_from(seen, task.certifier.targets, handicaps), curve
            )
        )
    return estimated


def estimates_from(
    seen: Mapping[str, Confusion], targets: Sequence[Target], handicaps: Mapping[str, float]
) -> dict[str, SiteEstimate]:
    """Estimates from counts. `handicaps` divide mistakes that were counted for a worse model."""
    rates = []
    for target in targets:
        metric = target.metric
        tallies = {site: metric.tally(confusion) for site, confusion in seen.items()}
        counts = {site: (tally.rows, seen[site].rows) for site, tally in tallies.items()}
        if metric.group and not any(its.groups for its in seen.values()):  # nothing is known of it
            tallies = {site: metric.overall.tally(its) for site, its in seen.items()}
            counts = dict.fromkeys(seen, (0, 0))
        beliefs = shrink(
            {s: (min(t.rows, t.mistakes / handicaps.get(s, 1)), t.rows) for s, t in tallies.items()}
        )
        shares = {} if metric.counts_all else shrink(counts)
        rates.append({site: RateEstimate(target, beliefs[site], shares.get(site)) for site in seen})
    return {site: SiteEstimate(tuple(by_site[site] for by_site in rates)) for site in seen}


def _probe(
    run: RunState, allowances: Allowances, group: GroupFit, sites: Sequence[str]
) -> Steps[dict[str, Confusion]]:
    """Score sites that lend no rows: on all that is paid for, and in step with training."""
    if not sites:
        return {}
    share = group.size / len(group.training_sites) * tuning.PROBE_SHARE
    affordable = allowances.for_training / len(sites)
    spans = {}
    for site in filter(run.may_steer, sites):
        paid = run.frontier(site)
        wanted = min(share, paid + affordable, allowances.before_reserve(site))
        if rows := max(paid, run.whole_blocks(site, wanted)):
            spans[site] = range(rows)
    return (yield from run.score(spans, {site: group.model_for(site) for site in spans}))


def _by_subgroup(
    run: RunState, allowances: Allowances, group: GroupFit
) -> Steps[dict[str, Confusion]]:
    """Sums say nothing of subgroups, so the rows that training will take next are scored."""
    spans, budget = {}, allowances.for_training / len(group.training_sites)
    for site in filter(run.may_steer, group.training_sites):
        start, paid = run.trained_to(site), run.frontier(site)
        wanted = start + max(tuning.GROUP_PROBE_SHARE * start, tuning.SURVEY_ROWS / 2)
        stop = run.whole_blocks(site, min(wanted, paid + budget, allowances.before_reserve(site)))
        if span := range(start, max(paid, stop)):
            spans[site] = span
    return (yield from run.score(spans, {site: group.model_for(site) for site in spans}))


def _learning_curve(group: GroupFit) -> LearningCurve:
    if (found := group.comparison) is None:
        return LearningCurve(tuning.USUAL_GAIN, tuning.USUAL_GAIN_SPREAD / 2)
    reach = math.log(found.large / found.small) / math.log(1 / tuning.SMALL_FIT_SHARE - 1)
    usual, spread = reach * tuning.USUAL_GAIN, reach * tuning.USUAL_GAIN_SPREAD
    measured = math.log((found.small_mistakes + 1) / (found.large_mistakes + 1))
    # Noise from counting mistakes, and from which rows a small fit happened to get.
    variance = 1 / (found.large_mistakes + 1) + tuning.SMALL_FIT_NOISE / group.size
    trust = spread**2 / (spread**2 + variance)
    gain = usual + trust * (measured - usual)
    return LearningCurve(gain, math.sqrt(trust * variance), found.small, found.large)


def shrink(counts: Mapping[str, tuple[float, int]]) -> dict[str, Belief]:
    """Pull each site's (mistakes, rows) toward the others', as far as the sites look alike.

    Steering on raw rates chases noise: with 30 rows a site, some site always looks bad.
    """
    mistakes, rows = np.array(list(counts.values()), dtype=float).T
    hits = rows - mistakes
    # Each candidate dispersion is a beta prior, worth `strength` rows, around the others' rate.
    strengths, log_likelihoods = [], []
    rate = (mistakes.sum() + 0.5) / (rows.sum() + 1)
    for dispersion in _DISPERSIONS:
        strength = max(1.0, (1 - rate) / (rate * dispersion**2) - 1)
        mean = _site_mean(mistakes, rows, strength)
        a, b = strength * mean, strength * (1 - mean)
        strengths.append(strength)
        log_likelihoods.append((betaln(a + mistakes, b + hits) - betaln(a, b)).sum())
    strength = math.exp(softmax(log_likelihoods) @ np.log(strengths))
    mean = _site_mean(mistakes, rows, strength)
    borrowed = 1 / (1 / strength + 1 / (rows.sum() - rows + 1))
    # A site that has lent nothing may be unlike those that have.
    borrowed = np.where(rows > 0, borrowed, borrowed.clip(max=tuning.STRANGER_MISTAKES / mean))
    return {
        site: Belief(mistakes[i] + borrowed[i] * mean, hits[i] + borrowed[i] * (1 - mean))
        for i, site in enumerate(counts)
    }


def _site_mean(mistakes: Floats, rows: Floats, strength: float) -> float:
    """The mean error over sites. Hard sites lend more rows, and must not count for more."""
    weights = 1 / (1 + rows / strength)
    return float((weights @ mistakes + 0.5 * weights.mean()) / (weights @ rows + weights.mean()))
