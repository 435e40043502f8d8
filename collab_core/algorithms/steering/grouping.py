"""Personalized mode: which sites should share a model.

All sites start in one group, since a model that serves everyone is the cheapest answer. They part
only when held-out rows show that separate models do better.
"""

import math
from collections.abc import Sequence

import numpy as np

from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError
from collab_core.learners.groups.group_fit import Mistakes
from collab_core.learners.groups.pool import Pool
from collab_core.learners.groups.pulls import Sites
from collab_core.learners.groups.staged_pool import StagedPool
from collab_core.protocol.queries import Steps

# The gains, in standard errors, for which a group is split, a failing site is given a model of its
# own, and a site moves to another group. Higher: fewer false changes, and later true ones.
_SPLIT_GAIN, _DETACH_GAIN, _MOVE_GAIN = 2.0, 1.0, 1.0


def first_partition(task: Task, *, alone: bool) -> list[Sites]:
    sites = tuple(task.run.sites)
    if alone and not task.personalized and len(sites) > 1:
        raise InputError("`alone` gives each site its own model. Add --mode personalized.")
    return [(site,) for site in sites] if alone else [sites]


def regroup(pool: Pool, partition: Sequence[Sites]) -> Steps[list[Sites]]:
    """Moves each site to the group whose model suits it, then splits groups that conflict."""
    settled: list[Sites] = []
    if isinstance(pool, StagedPool):
        for sites in partition:
            settled += yield from pool.parted(sites)
        return sorted(settled)
    pending = yield from _reassign(pool, partition)
    while pending:
        sites = pending.pop()
        if halves := (yield from split(pool, sites)):
            pending += halves
        else:
            settled.append(sites)
    return sorted(settled)


def split(pool: Pool, sites: Sites) -> Steps[list[Sites]]:
    """Groups that clearly beat this one, or nothing."""
    if isinstance(pool, StagedPool):
        groups = yield from pool.parted(sites)
        return groups if len(groups) > 1 else []
    group = yield from pool.group(sites)
    if len(group.training_sites) < 2:
        return []
    halves, agreement = (yield from pool.pulls(sites)).halves(sites)
    if agreement < _SPLIT_GAIN:
        return []
    apart = [(yield from pool.group(halves[0])), (yield from pool.group(halves[1]))]
    pairs = [
        (group.mistakes_at(s), apart[s in halves[1]].mistakes_at(s)) for s in group.training_sites
    ]
    # The even rows proposed the split, so only the odd ones may judge it.
    judged = [
        (before, after)
        if isinstance(before, int) or isinstance(after, int)
        else (before[1::2], after[1::2])
        for before, after in pairs
    ]
    return halves if _gain(*judged) > _SPLIT_GAIN else []


def detach(pool: Pool, partition: Sequence[Sites], failing: Sequence[str]) -> Steps[list[Sites]]:
    """A last resort for sites about to be given up: a new partition, if some do better alone."""
    groups, bar = [], _DETACH_GAIN + _by_luck(len(failing))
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
    """Moves each site to another group if that group's model clearly suits it better."""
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
                    gains.append(max(_MOVE_GAIN, _by_luck(len(sites)) - 1))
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
