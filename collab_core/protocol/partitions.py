"""Subgroups, in which a model's mistakes are counted apart.

A partition of the rows is itself a model, whose classes are the names of its groups. So it is sent,
checked and matched to a site's columns as any model is. Its last group has whatever is left over.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from collab_core.base.errors import require
from collab_core.data.truths import are_truths
from collab_core.models.encoder import CategoryInput, Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Node, Trees
from collab_core.outcomes.classes import Classes

MAX_PARTITIONS, MAX_GROUPS = 8, 16  # and groups in each
_NO_CELL = "(any other value)"


def by_cuts(column: str, cuts: Sequence[float], names: Sequence[str]) -> Model:
    """A group below each cut, one from the last cut on, and one for gaps."""
    nodes = [Node(0, np.finfo(float).max, 2, 1), Node()]
    for cut in cuts:
        nodes += [Node(0, np.nextafter(cut, -np.inf), len(nodes) + 1, len(nodes) + 2), Node()]
    trees = Trees.from_nodes(np.zeros(len(names)), [*nodes, Node()])
    is_leaf, target = trees.feature == LEAF, trees.target.copy()
    target[is_leaf] = np.roll(np.arange(len(names)), 1)
    rule = replace(trees, target=target, value=np.where(is_leaf, 1.0, trees.value))
    return Model(Classes(tuple(names)), Encoder((NumberInput(column),)), rule)


def by_levels(
    column: str, levels: Sequence[str], names: Sequence[str], *, of_truths: bool = False
) -> Model:
    """A group for each level, and one for gaps and all other values."""
    groups = len(levels)
    # A level that no cell has keeps a grade T or 1 from standing for every spelling of "true".
    levels = [*levels, _NO_CELL] if are_truths(levels) and not of_truths else levels
    weights = np.eye(len(names), len(levels)) * (np.arange(len(levels)) < groups)
    rule = Linear(weights, np.append(np.zeros(groups), 0.5))
    return Model(
        Classes(tuple(names)), Encoder(categories=(CategoryInput(column, tuple(levels)),)), rule
    )


def check_partitions(partitions: Sequence[Model]) -> None:
    names = [name for partition in partitions for name in partition.outcome.names]
    is_few = all(partition.outcome.width <= MAX_GROUPS for partition in partitions)
    require(len(partitions) <= MAX_PARTITIONS and is_few, "it has too many subgroups")
    require(all(type(its.outcome) is Classes for its in partitions), "a subgroup is no class")
    require(len(names) == len(set(names)), "two of its subgroups have one name")
