"""A logistic fit on each input's rank, as trees. On few rows, `trees` averages it in.

Boosting follows a steady trend in coarse and noisy steps. A sum of smooth effects cannot see how
inputs interact, so it counts for as much as it explains.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from sklearn.linear_model import LogisticRegression

from collab_core.data.rows import Floats, Ints
from collab_core.models.rules import LEAF, Node, Trees

_MAX_ROWS = 6_000  # beyond this, boosting does as well by itself
_MAX_INPUTS = 200
_MOST_SHARE = 0.5  # of the score, if it fits the rows as closely as the trees do
_STEPS = 24  # of an input's effect


def suits(inputs: Floats, classes: int) -> bool:
    return classes == 2 and len(inputs) <= _MAX_ROWS and inputs.shape[1] <= _MAX_INPUTS


def averaged_into(rule: Trees, inputs: Floats, codes: Ints) -> Trees:
    smooth = fit(inputs, codes)
    ours, theirs = (_explained(its, inputs, codes) for its in (smooth, rule))
    share = _MOST_SHARE * min(1, ours / theirs) if min(ours, theirs) > 0 else 0
    return rule * (1 - share) + smooth * share if share else rule


def fit(inputs: Floats, codes: Ints) -> Trees:
    """A staircase for each input. A gap takes the middle step."""
    cuts = [_cuts(column) for column in inputs.T]
    steps = np.column_stack([*map(_steps, cuts, inputs.T)])
    heights = [_normal_scores(step, len(its) + 1) for step, its in zip(steps.T, cuts, strict=True)]
    ranks = np.column_stack([its[step] for its, step in zip(heights, steps.T, strict=True)])
    estimator = LogisticRegression(solver="newton-cholesky", tol=1e-3).fit(ranks, codes)
    stairs = [
        _staircase(i, cuts[i], weight * heights[i]) for i, weight in enumerate(estimator.coef_[0])
    ]
    return Trees.joined([Trees.from_nodes(np.append(0.0, estimator.intercept_)), *stairs])


def _cuts(column: Floats) -> Floats:
    """Between cells, like boosting's own."""
    cells = np.sort(column[~np.isnan(column)])
    values = np.unique(cells)
    below = np.unique(np.searchsorted(values, cells[len(cells) * np.arange(_STEPS) // _STEPS]))
    below = below[below < len(values) - 1]
    return np.asarray(values[below] / 2 + values[below + 1] / 2)


def _steps(cuts: Floats, column: Floats) -> Ints:
    return np.where(np.isnan(column), len(cuts) // 2, np.searchsorted(cuts, column))


def _normal_scores(steps: Ints, count: int) -> Floats:
    """Of each step's middle rank. Two steps are a category's, which is best left as 0 and 1."""
    if count <= 2:
        return np.arange(count, dtype=float)
    rows = np.bincount(steps, minlength=count)
    return np.asarray(ndtri((rows.cumsum() - rows / 2 + 0.5) / (len(steps) + 1)))


def _staircase(feature: int, cuts: Floats, heights: Floats) -> Trees:
    """A balanced tree."""
    nodes: list[Node] = []

    def add(first: int, last: int) -> int:
        nodes.append(Node(cut=heights[first]))
        index, middle = len(nodes) - 1, (first + last) // 2
        if first < last:
            children = add(first, middle), add(middle + 1, last)
            nodes[index] = Node(feature, cuts[middle], *children, len(cuts) // 2 <= middle)
        return index

    add(0, len(cuts))
    tree = Trees.from_nodes(np.zeros(2), nodes)
    return replace(tree, target=(tree.feature == LEAF).astype(np.int32))


def _explained(rule: Trees, inputs: Floats, codes: Ints) -> float:
    """The log loss that it saves over knowing only how common each class is."""
    margins = np.diff(rule.scores(inputs))[:, 0] * (2 * codes - 1)
    shares = np.bincount(codes) / len(codes)
    return float(-shares @ np.log(shares) - np.logaddexp(0, -margins).mean())
