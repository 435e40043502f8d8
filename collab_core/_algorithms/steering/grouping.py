"""Personalized mode: which sites should share a model.

All sites start in one group, since a model that serves everyone is the cheapest answer. They part
only when held-out rows show that separate models do better.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from collab_core._algorithms.steering.pool import Group, Pool
from collab_core._data import Bools, Floats
from collab_core._learners.encoding import fit_encoder

Sites: TypeAlias = tuple[str, ...]

_CLEAR_GAIN = 2.0  # in standard errors


def regroup(pool: Pool, partition: Sequence[Sites], epsilon: float) -> list[Sites]:
    """Move each site to the group whose model suits it, then split groups that conflict."""
    settled, pending = [], _reassign(pool, partition)
    while pending:
        sites = pending.pop()
        good_enough = pool.group(sites).held_out_mistakes.mean() < epsilon / 4
        if not good_enough and (halves := split(pool, sites)):
            pending += halves
        else:
            settled.append(sites)
    return sorted(settled)


def split(pool: Pool, sites: Sites) -> list[Sites]:
    """Two groups that clearly beat this one, or nothing.

    Sites that want different models pull a shared one in opposite directions (Sattler, Mueller
    and Samek's clustered federated learning). Half the rows propose the split, and the other half
    judge it, or noise alone would seem to justify one.
    """
    group = pool.group(sites)
    if len(group.lenders) < 2:
        return []
    proposing = group.position % 2 == 0
    pulls = _pulls(group, proposing)
    direction = np.linalg.svd(pulls, full_matrices=False).Vh[0]
    along = pulls @ direction
    agreement = along @ (_pulls(group, ~proposing) @ direction) / max(np.linalg.norm(along), 1e-12)
    side = dict(zip(group.lenders, along > 0, strict=True))
    if agreement < _CLEAR_GAIN or len(set(side.values())) < 2:
        return []
    larger = sum(side.values()) * 2 > len(side)  # sites that lend no rows follow the majority
    halves = [tuple(s for s in sites if side.get(s, larger) == which) for which in (False, True)]
    apart = np.concatenate([pool.group(halves[int(side[s])]).mistakes_at(s) for s in group.lenders])
    gain = _gain(group.held_out_mistakes[~proposing], apart[~proposing])
    return halves if gain > _CLEAR_GAIN else []


def detach(pool: Pool, partition: Sequence[Sites], failing: Sequence[str]) -> list[Sites]:
    """A last resort for sites about to be given up: a new partition, if some do better alone."""
    groups = []
    for sites in partition:
        group = pool.group(sites)
        leaving = [
            site
            for site in group.lenders
            if site in failing
            and _gain(group.mistakes_at(site), pool.group([site]).held_out_mistakes) > 1
        ][: len(group.lenders) - 1]
        groups += [tuple(s for s in sites if s not in leaving), *((site,) for site in leaving)]
    return sorted(groups) if len(groups) > len(partition) else []


def _reassign(pool: Pool, partition: Sequence[Sites]) -> list[Sites]:
    if len(partition) == 1:
        return list(partition)
    groups = [pool.group(sites) for sites in partition]
    members: list[list[str]] = [[] for _ in partition]
    for home, sites in enumerate(partition):
        for site in groups[home].lenders:
            rows, now = pool.rows[site], groups[home].mistakes_at(site)
            gains = [
                1.0 if group is groups[home] else _gain(now, group.model.mistakes(rows))
                for group in groups
            ]
            members[int(np.argmax(gains))].append(site)
        followers = [site for site in sites if site not in pool.rows]
        members[home] += followers
    strays = [site for sites in members if pool.rows.keys().isdisjoint(sites) for site in sites]
    members = [sites for sites in members if not pool.rows.keys().isdisjoint(sites)]
    max(members, key=len).extend(strays)
    return [tuple(sorted(sites)) for sites in members]


def _pulls(group: Group, chosen: Bools) -> Floats:
    """For each site, how its mistakes line up with the inputs: the pull on a linear model.

    They are centred over sites, and scaled so that noise alone gives each entry unit variance.
    """
    rows, owner = group.rows[chosen], group.owner[chosen]
    inputs = fit_encoder(group.rows.features, fill_missing=True).encode(rows.features)
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0).clip(1e-12)
    inputs = np.column_stack([inputs, np.ones(len(rows))])
    one_hot = np.eye(len(rows.labels.levels))
    residuals = one_hot[rows.labels.codes] - one_hot[group.held_out_predictions[chosen]]
    sites = [owner == i for i in range(len(group.lenders))]
    sums = np.array([(residuals[at].T @ inputs[at]).ravel() for at in sites])
    sizes = np.array([at.sum() for at in sites])[:, None]
    noise = np.sqrt([(residuals[at] ** 2).sum() + 1 for at in sites])[:, None]
    return np.asarray((sums - sizes * sums.sum(axis=0) / sizes.sum()) / noise)


def _gain(before: Bools, after: Bools) -> float:
    """How many fewer mistakes on the same rows, in standard errors (McNemar's statistic)."""
    return float(before.sum() - after.sum()) / math.sqrt(max(1, (before != after).sum()))
