"""Trees for the rows in which one numeric column always has the same value."""

from dataclasses import replace

import numpy as np

from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Trees


def with_fixed(model: Model, column: str, value: float) -> Model:
    """It no longer reads the column, which must have no gaps."""
    columns = [number.column for number in model.encoder.numbers]
    if column not in columns:
        return model
    assert isinstance(model.rule, Trees)
    numbers = tuple(number for number in model.encoder.numbers if number.column != column)
    rule = _pruned(model.rule, columns.index(column), value)
    return replace(model, encoder=replace(model.encoder, numbers=numbers), rule=rule)


def _pruned(trees: Trees, fixed: int, value: float) -> Trees:
    taken = np.where(value <= trees.value, trees.left, trees.right)
    onward = np.where(trees.feature == fixed, taken, np.arange(len(taken)))
    while (trees.feature[onward] == fixed).any():
        onward = onward[onward]
    left, right, level = onward[trees.left], onward[trees.right], onward[trees.roots]
    is_kept = np.zeros(len(taken), dtype=bool)
    while len(level):
        is_kept[level] = True
        level = level[trees.feature[level] != LEAF]
        level = np.append(left[level], right[level])
    place, feature = np.cumsum(is_kept) - 1, trees.feature[is_kept]
    return Trees(
        bias=trees.bias,
        roots=place[onward[trees.roots]],
        target=trees.target[is_kept],
        feature=feature - (feature > fixed),
        value=trees.value[is_kept],
        left=np.where(feature == LEAF, 0, place[left[is_kept]]),
        right=np.where(feature == LEAF, 0, place[right[is_kept]]),
        missing_goes_left=trees.missing_goes_left[is_kept],
    )
