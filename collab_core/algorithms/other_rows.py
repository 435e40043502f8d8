"""The rows that are in none of a column's named subgroups: its gaps and other values.

They are tested as one more subgroup. A site where a probe finds hardly any goes without, but it is
certified only if they are then shown to be under 1% of its rows.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.run.state import Counted, RunState

NEGLIGIBLE = 0.01
_SURE = 2  # standard errors by which a share must be under that: a chance of about 2% if it is not
# A probe must find this share, and so many standard deviations of noise, for them to be tested.
# Higher: fewer sites fail on a subgroup too small to test, and more on one too large to leave out.
_WORTH_TESTING, _SURELY_THERE = 0.0075, 3
# A probe's rows at a site, without and with noise, and their largest share of those it has left.
# Higher: surer choices, and fewer rows to test with.
_PROBE_ROWS, _NOISY_PROBE_ROWS, _PROBE_SHARE = 400, 1_000, 0.2
_MOST_LOOKS = 4  # afterwards, each at as many rows as all before it


class Share(NamedTuple):
    """Of a site's rows, from all that a run has seen."""

    estimate: float
    error: float  # its standard error, if the true share were negligible and no less
    noise: float  # the part of that which is noise

    @property
    def is_negligible(self) -> bool:
        return self.estimate + _SURE * self.error < NEGLIGIBLE

    @property
    def is_worth_testing(self) -> bool:
        return self.estimate > max(_WORTH_TESTING, _SURELY_THERE * self.noise)


def probe(run: RunState, *, must_be_sure: bool) -> Steps[dict[str, set[str]]]:
    """For each site, the subgroups of other rows that it will go without."""
    spans, affordable = {}, _PROBE_SHARE * run.budget_left / len(run.sites)
    for name, site in run.sites.items():
        most = _NOISY_PROBE_ROWS if site.privacy else _PROBE_ROWS
        paid = _reusable(run, name)
        wanted = min(most, paid + affordable, max(paid, _PROBE_SHARE * run.fresh_rows(name)))
        if (span := _span(run, name, wanted)) and run.queries_left(name) > 2:
            spans[name] = span
    yield from _look(run, spans)
    others = [partition.outcome.names[-1] for partition in run.partitions]
    shares = {site: {its: share_of(run, site, its) for its in others} for site in run.sites}
    return {
        site: {
            name
            for name, share in its.items()
            if (share.is_negligible if must_be_sure else not share.is_worth_testing)
        }
        for site, its in shares.items()
    }


def not_negligible(
    run: RunState, unclaimed: Mapping[str, Iterable[str]]
) -> Steps[dict[tuple[str, str], Share]]:
    """By site and subgroup, those that further rows do not show to be negligible either."""

    def in_doubt() -> dict[tuple[str, str], Share]:
        shares = {
            (s, its): share_of(run, s, its) for s in unclaimed for its in sorted(unclaimed[s])
        }
        return {key: share for key, share in shares.items() if not share.is_negligible}

    for look in range(_MOST_LOOKS):
        spans, budget = {}, run.budget_left
        hopeful = (s for (s, _), its in in_doubt().items() if its.estimate < NEGLIGIBLE + its.error)
        for site in (site for site in dict.fromkeys(hopeful) if run.queries_left(site) > 0):
            wanted = (_NOISY_PROBE_ROWS if run.sites[site].privacy else _PROBE_ROWS) * 2**look
            paid = _reusable(run, site)
            fresh = min(max(0, wanted - paid), run.fresh_rows(site), budget)
            if span := _span(run, site, paid + fresh):
                spans[site], budget = span, budget - fresh
        yield from _look(run, spans)
    return in_doubt()


def share_of(run: RunState, site: str, subgroup: str) -> Share:
    looks = _without_overlap(run.scored_by_subgroup[site])
    if not looks:
        return Share(0, math.inf, math.inf)
    rows = np.array([len(look.span) for look in looks])
    shares = [look.seen.within(subgroup).rows for look in looks] / rows
    # Each kind of row has a cell, with noise of its own.
    noise = (np.array([look.noise for look in looks]) / rows) ** 2 * (5 if run.positive else 2)
    weights = 1 / (NEGLIGIBLE / rows + noise)
    weights /= (precision := weights.sum())
    is_all_known = rows.sum() == run.sites[site].capacity and not noise.any()
    error = 0 if is_all_known else precision**-0.5
    return Share(float(weights @ shares), error, math.sqrt(weights**2 @ noise))


def _without_overlap(looks: Iterable[Counted]) -> list[Counted]:
    kept: list[Counted] = []
    for look in sorted(looks, key=lambda look: (look.span.start, -look.span.stop)):
        if not kept or kept[-1].span.stop <= look.span.start:
            kept.append(look)
    return kept


def _reusable(run: RunState, site: str) -> int:
    """Rows that are paid for. Not if their privacy is used, nor if the claim is about others."""
    described = run.sites[site]
    return 0 if described.privacy or described.trains_on_other_rows else run.frontier(site)


def _span(run: RunState, site: str, rows: float) -> range:
    is_apart = run.sites[site].trains_on_other_rows
    start = (run.test_frontier if is_apart else run.frontier)(site) - _reusable(run, site)
    stop = start + run.whole_blocks(site, rows)
    return range(start, stop if is_apart else min(stop, run.training_end(site)))


def _look(run: RunState, spans: Mapping[str, range]) -> Steps[None]:
    for is_fresh in (False, True):
        its = {
            s: span for s, span in spans.items() if run.sites[s].trains_on_other_rows == is_fresh
        }
        models = dict.fromkeys(its, Model.constant(run.reference))
        yield from run.score(its, models, certifying=is_fresh)
