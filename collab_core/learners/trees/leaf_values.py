"""Giving shapes their leaves' values."""

from dataclasses import replace

import numpy as np

from collab_core.data.rows import Floats
from collab_core.models.rules import LEAF, Trees
from collab_core.protocol.sums.boosting import Shapes


def with_values(shapes: Shapes, values: Floats) -> Trees:
    """`values` are by leaf and free class. A leaf scores one class, so each gets its own copy."""
    trees, is_leaf = shapes.trees, shapes.trees.feature == LEAF
    copies = []
    for target, column in enumerate(values.T, len(trees.bias) - values.shape[1]):
        value = trees.value.copy()
        value[is_leaf] = column
        copies.append(
            replace(trees, bias=0 * trees.bias, value=value, target=is_leaf * np.int32(target))
        )
    return Trees.joined(copies)
