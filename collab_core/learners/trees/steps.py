"""A logistic model as trees: a staircase for each numeric column, and a stump for each category."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from collab_core.data.rows import Floats
from collab_core.learners.survey import Survey
from collab_core.models.encoder import Encoder
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Node, Trees

GAPS_ONLY = -np.finfo(float).max  # the cut that parts the gaps from all else
_STAIRS = 62  # with the two at the ends, as many as six splits can tell apart


def with_values(nodes: Sequence[Node], values: Floats, width: int) -> Trees:
    """`values` are by leaf and free score. A leaf adds to one score, so each gets its own copy."""
    shape, copies = Trees.from_nodes(np.zeros(width), nodes), []
    is_leaf = shape.feature == LEAF
    for target, of_score in enumerate(values.T, width - values.shape[1]):
        value = shape.value.copy()
        value[is_leaf] = of_score
        copies.append(replace(shape, value=value, target=is_leaf * np.int32(target)))
    return Trees.joined(copies)


def as_trees(model: Model, encoder: Encoder, survey: Survey) -> Trees:
    """Over another `encoder`. Its categories must include the model's, or those are left out."""
    assert isinstance(model.rule, Linear)
    width, free, own = model.outcome.width, model.outcome.free, model.encoder
    weights = dict(zip(own.names, model.rule.weights[-free:].T, strict=True))
    fills, nothing = {number.column: number.fill for number in own.numbers}, np.zeros(free)
    trees = [Trees.from_nodes(model.rule.bias)]
    for place, (column, what) in enumerate(encoder.names):
        if what and (column, what) in weights:
            stump = [Node(place, 0.5, 1, 2), Node(), Node()]
            trees.append(with_values(stump, np.array([nothing, weights[column, what]]), width))
        elif not what and (column in fills or column in own.missing_flags):
            cuts, points = survey.numbers[column].cuts(_STAIRS), survey.numbers[column].points
            slope = weights.get((column, ""), nothing)
            heights = np.outer(points, slope)
            for hinge in (hinge for hinge in own.hinges if hinge.column == column):
                bend = weights[column, f"above {hinge.knot!r}"]
                heights += np.outer((points - hinge.knot).clip(0), bend)
            # Each stair is as high as the curve at the middle one of its values.
            ends = np.append(np.searchsorted(points, cuts, side="right"), len(points))
            middles = ((np.append(0, ends[:-1]) + ends) // 2).clip(max=len(points) - 1)
            of_gaps = (
                weights.get((column, "is missing"), nothing) + (fills.get(column) or 0) * slope
            )
            nodes = [Node(place, GAPS_ONLY, 1, 2, True), Node(), *_staircase(place, cuts, 2)]
            trees.append(with_values(nodes, np.vstack([of_gaps, heights[middles]]), width))
    return Trees.joined(trees)


def _staircase(place: int, cuts: Floats, root: int) -> list[Node]:
    """A balanced tree whose leaves come in rising order. Its first node has the number `root`."""
    if not len(cuts):
        return [Node()]
    middle = len(cuts) // 2
    lower = _staircase(place, cuts[:middle], root + 1)
    upper = _staircase(place, cuts[middle + 1 :], root + 1 + len(lower))
    return [Node(place, cuts[middle], root + 1, root + 1 + len(lower)), *lower, *upper]
