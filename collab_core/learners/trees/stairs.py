"""An input cut into steps by rank, and any table over one or two such inputs as a tree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from collab_core.data.rows import Floats, Ints
from collab_core.models.rules import LEAF, Node, Trees

_FARTHEST = 4  # standard deviations


@dataclass(frozen=True, eq=False)
class Stairs:
    """A gap takes the middle step.

    A step's height is the mean of its rank's normal score, which tames outliers, and its standard
    score, which keeps a difference between two inputs straight.
    """

    feature: int
    cuts: Floats
    heights: Floats
    steps: Ints  # of the rows that it was made from

    @classmethod
    def of(cls, inputs: Floats, feature: int, most_steps: int) -> Self:
        column = inputs[:, feature]
        cuts = _cuts(column, most_steps)
        steps = np.where(np.isnan(column), len(cuts) // 2, np.searchsorted(cuts, column))
        rows = np.bincount(steps, minlength=len(cuts) + 1)
        if len(rows) <= 2:  # a category, whose rarer side would be far out by its rank
            heights = np.arange(len(rows)) - steps.mean()
        else:
            by_rank = ndtri((rows.cumsum() - rows / 2 + 0.5) / (len(steps) + 1))
            heights = (by_rank + _standard_scores(cuts, steps)) / 2
        return cls(feature, cuts, heights, steps)


def as_tree(table: Floats, axes: Sequence[Stairs]) -> Trees:
    """A balanced tree that adds the table's cell to the second class's score."""
    tree = reduce(_nested, map(_staircase, axes))
    is_leaf = tree.feature == LEAF
    cells = table.ravel()[np.where(is_leaf, tree.value, 0).astype(int)]
    return replace(
        tree, value=np.where(is_leaf, cells, tree.value), target=is_leaf.astype(np.int32)
    )


def _staircase(stairs: Stairs) -> Trees:
    """A leaf holds the number of its step."""
    nodes: list[Node] = []

    def add(first: int, last: int) -> int:
        index, middle = len(nodes), (first + last) // 2
        nodes.append(Node(cut=first))
        if first < last:
            children = add(first, middle), add(middle + 1, last)
            gaps_go_left = len(stairs.cuts) // 2 <= middle
            nodes[index] = Node(stairs.feature, stairs.cuts[middle], *children, gaps_go_left)
        return index

    add(0, len(stairs.cuts))
    return Trees.from_nodes(np.zeros(2), nodes)


def _nested(outer: Trees, inner: Trees) -> Trees:
    """With a copy of the inner tree in place of each outer leaf. Leaves are numbered in order."""
    is_split, inner_leaves = outer.feature != LEAF, inner.feature == LEAF
    steps = np.arange(np.count_nonzero(~is_split))
    starts = is_split.sum() + steps * len(inner.feature)
    places = is_split.cumsum() - 1
    places[~is_split] = starts

    def joined(of_outer: NDArray[Any], of_copies: NDArray[Any]) -> NDArray[Any]:
        copies = np.broadcast_to(of_copies, (len(steps), len(inner.feature)))
        return np.append(of_outer[is_split], copies)

    return replace(
        outer,
        feature=joined(outer.feature, inner.feature),
        value=joined(outer.value, inner.value + np.outer(steps * inner_leaves.sum(), inner_leaves)),
        left=joined(places[outer.left], (inner.left + starts[:, None]) * ~inner_leaves),
        right=joined(places[outer.right], (inner.right + starts[:, None]) * ~inner_leaves),
        missing_goes_left=joined(outer.missing_goes_left, inner.missing_goes_left),
    )


def _standard_scores(cuts: Floats, steps: Ints) -> Floats:
    """Of each step's middle. The outermost are taken to be twice as wide as their neighbours."""
    cuts = cuts / np.abs(cuts).max()  # lest squares overflow
    ends = 2 * cuts[[0, -1]] - cuts[[1, -2]]
    middles = np.concatenate([ends[:1], (cuts[1:] + cuts[:-1]) / 2, ends[1:]])
    scores = (middles - middles[steps].mean()) / max(1e-300, middles[steps].std())
    return np.asarray(scores.clip(-_FARTHEST, _FARTHEST))


def _cuts(column: Floats, most_steps: int) -> Floats:
    """Between cells, like boosting's own."""
    cells = np.sort(column[~np.isnan(column)])
    values, places = np.unique(cells), len(cells) * np.arange(most_steps) // most_steps
    below = np.unique(np.searchsorted(values, cells[places])) if len(cells) else places[:0]
    below = below[below < len(values) - 1]
    return np.asarray(values[below] / 2 + values[below + 1] / 2)
