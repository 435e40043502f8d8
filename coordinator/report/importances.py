"""Which columns a sum of trees leans on, from the trees alone.

A model holds no counts of rows, so the usual gain is out of reach. Instead, let a row take each
branch with even odds. A tree's variance then divides exactly among its splits: each accounts for
the chance of reaching it, times the square of half the gap between its branches' mean scores.
"""

from collections import defaultdict

import numpy as np

from collab_core.data.rows import Floats, Ints
from collab_core.models.encoder import Encoder
from collab_core.models.rules import LEAF, Trees


def importances(encoder: Encoder, trees: Trees) -> dict[str, float]:
    """Each column's share of that variance, the largest first. A column with none is left out."""
    levels, by_input = _splits_by_depth(trees), np.zeros(encoder.width)
    is_leaf = trees.feature == LEAF
    for target in np.unique(trees.target[is_leaf]):
        means = np.where(is_leaf & (trees.target == target), trees.value, 0.0)
        for splits, chances in reversed(levels):
            left, right = means[trees.left[splits]], means[trees.right[splits]]
            means[splits] = (left + right) / 2
            variances = chances * ((left - right) / 2) ** 2
            by_input += np.bincount(trees.feature[splits], variances, encoder.width)
    shares: defaultdict[str, float] = defaultdict(float)
    total = by_input.sum()
    for (column, _), variance in zip(encoder.names, by_input, strict=True):
        if variance:
            shares[column] += float(variance / total)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _splits_by_depth(trees: Trees) -> list[tuple[Ints, Floats]]:
    """With the chance of reaching each."""
    levels = []
    nodes, chances = trees.roots, np.ones(len(trees.roots))
    while (is_split := trees.feature[nodes] != LEAF).any():
        splits, chances = nodes[is_split], chances[is_split]
        levels.append((splits, chances))
        children = np.concatenate([trees.left[splits], trees.right[splits]])
        nodes, which = np.unique(children, return_inverse=True)  # branches may share a node
        chances = np.bincount(which, np.tile(chances / 2, 2)).astype(float)
    return levels
