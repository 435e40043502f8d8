"""Personalized mode: which sites should share a model.

All sites start in one group, since a model that serves everyone is the cheapest answer. They part
only when held-out rows show that separate models do better.
"""

import math
from collections.abc import Sequence

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.groups import GroupFit, Mistakes
from collab_core.algorithms.steering.pool import Pool
from collab_core.algorithms.steering.pulls import Sites
from collab_core.algorithms.steering.staged_pool import StagedPool
from collab_core.protocol.queries import Steps


def regroup(pool: Pool, partition: Sequence[Sites], epsilon: float) -> Steps[list[Sites]]:
    """Move each site to the group whose model suits it, then split groups that conflict."""
    settled: list[Sites] = []
    if isinstance(pool, StagedPool):
        for sites in partition:
            settled += yield from pool.parted(sites)
        return sorted(settled)
    pending = yield from _reassign(pool, partition)
    while pending:
        sites = pending.pop()
        group = yield from pool.group(sites)
        is_due = group.size >= pool.not_to_split.get(sites, 0)
        if (
            is_due
            and not _is_good_enough(group, epsilon)
            and (halves := (yield from split(pool, sites)))
        ):
            pending += halves
        else:
            settled.append(sites)
    return sorted(settled)


def _is_good_enough(group: GroupFit, epsilon: float) -> bool:
    """Trying a split takes many fits, and a model that is on course everywhere needs none."""
    luck = _by_luck(len(group.training_sites))
    return group.error < tuning.GOOD_ENOUGH * epsilon and all(
        seen.mistakes <= epsilon * seen.rows + luck * math.sqrt(epsilon * seen.rows)
        for seen in group.held_out.values()
    )


def split(pool: Pool, sites: Sites) -> Steps[list[Sites]]:
    """Groups that clearly beat this one, or nothing."""
    if isinstance(pool, StagedPool):
        groups = yield from pool.parted(sites)
        return groups if len(groups) > 1 else []
    group = yield from pool.group(sites)
    if len(group.training_sites) < 2:
        return []
    halves, agreement = (yield from pool.pulls(sites)).halves(sites)
    if agreement < tuning.SPLIT_GAIN:
        return []
    apart = [(yield from pool.group(halves[0])), (yield from pool.group(halves[1]))]
    pairs = [
        (group.mistakes_at(s), apart[s in halves[1]].mistakes_at(s)) for s in group.training_sites
    ]
    judged = [
        (before, after)
        if isinstance(before, int) or isinstance(after, int)
        else (before[1::2], after[1::2])
        for before, after in pairs
    ]
    if _gain(*judged) > tuning.SPLIT_GAIN:
        return halves
    if group.size > tuning.EARLY_ROWS:  # the trial took many fits
        pool.not_to_split[sites] = tuning.SPLIT_AGAIN * group.size
    return []


def detach(pool: Pool, partition: Sequence[Sites], failing: Sequence[str]) -> Steps[list[Sites]]:
    """A last resort for sites about to be given up: a new partition, if some do better alone."""
    groups, bar = [], tuning.DETACH_GAIN + _by_luck(len(failing))
    for sites in partition:
        group, leaving = (yield from pool.group(sites)), []
        for site in (site for site in group.training_sites if site in failing):
            alone = yield from pool.group([site])
            if _gain((group.mistakes_at(site), alone.mistakes_at(site))) > bar:
                leaving.append(site)
        leaving = leaving[: len(group.training_sites) - 1]
        groups += [tuple(s for s in sites if s not in leaving), *((site,) for site in leaving)]
    return sorted(groups) if len(groups) > len(partition) else []


def _reassign(pool: Pool, partition: Sequence[Sites]) -> Steps[list[Sites]]:
    if len(partition) == 1:
        return list(partition)
    groups = []
    for sites in partition:
        groups.append((yield from pool.group(sites)))
    members: list[list[str]] = [[] for _ in partition]
    for home, sites in enumerate(partition):
        for site in groups[home].training_sites:
            now, gains = groups[home].mistakes_at(site), []
            for group in groups:
                if group is groups[home]:
                    gains.append(max(tuning.MOVE_GAIN, _by_luck(len(sites)) - 1))
                else:
                    among = groups[home].judged_at(site)
                    there = yield from pool.mistakes(site, group.plain_model, among)
                    gains.append(_gain((now, there)))
            members[int(np.argmax(gains))].append(site)
        members[home] += [site for site in sites if not pool.size(site)]
    strays = [site for sites in members if not any(map(pool.size, sites)) for site in sites]
    members = [sites for sites in members if any(map(pool.size, sites))]
    max(members, key=len).extend(strays)
    return [tuple(sorted(sites)) for sites in members]


def _by_luck(tries: int) -> float:
    """About the highest gain that chance gives in so many."""
    return math.sqrt(2 * math.log(max(1, tries)))


def _gain(*pairs: tuple[Mistakes, Mistakes]) -> float:
    """How many fewer mistakes on the same rows, in standard errors (McNemar's statistic).

    Where only counts are known, it assumes the worst: that no row is wrong both times.
    """
    fewer = differing = 0
    for before, after in pairs:
        counted = isinstance(before, int) or isinstance(after, int)
        fewer += int(np.sum(before)) - int(np.sum(after))
        differing += int(np.sum(before) + np.sum(after) if counted else np.sum(before != after))
    return fewer / math.sqrt(max(1, differing))
