"""A pruned random forest, which `trees` averages with boosting for two classes on few rows.

Boosting alone misses rules that rest on a handful of rows, and the forest alone is coarse where
the boundary is smooth.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from collab_core.data.rows import Floats, Ints
from collab_core.models.rules import LEAF, Trees

_TREES = 40
# Beyond so many rows, boosting does as well without it: as a rule, and beside a smooth fit.
_MAX_ROWS, _MAX_ROWS_IF_SMOOTH = 4_000, 600
_LEAST_GAIN_BITS = 3.5  # over all the rows, for a split to be more than noise
# Of a row's random weight in each tree. A bootstrap, at 1, would drop a rare rule's few rows.
_WEIGHT_VARIANCE = 0.4


def suits(rows: int, classes: int, *, is_smooth: bool) -> bool:
    return classes == 2 and rows <= (_MAX_ROWS_IF_SMOOTH if is_smooth else _MAX_ROWS)


def fit(inputs: Floats, codes: Ints) -> Trees:
    """The second class scores its lead in the votes, from -1 to 1.

    The trees are fitted one by one: on so few rows, RandomForestClassifier's checks take longer.
    """
    rng, members = np.random.RandomState(0), []
    cells = np.asfortranarray(inputs.clip(-1e30, 1e30), dtype=np.float32)
    has_gaps = bool(np.isnan(cells).any())
    for _ in range(_TREES):
        tree = DecisionTreeClassifier(
            criterion="entropy",
            max_features=0.5 if inputs.shape[1] > 5 else 1.0,
            max_depth=32,
            min_impurity_decrease=_LEAST_GAIN_BITS / len(inputs),
            random_state=rng,
        )
        weights = rng.gamma(1 / _WEIGHT_VARIANCE, _WEIGHT_VARIANCE, len(codes))
        members.append(tree.fit(cells, codes, weights, check_input=has_gaps))
    return _exported(members, 2) * (1 / _TREES)


def export(estimator: Any) -> Trees:
    """Any decision tree or forest. A class scores its lead over the first, summed over trees."""
    return _exported(getattr(estimator, "estimators_", [estimator]), len(estimator.classes_))


def _exported(members: Sequence[Any], classes: int) -> Trees:
    # A leaf of ours scores one class, so a tree is repeated for each class but the first.
    copies = [(member.tree_, c) for member in members for c in range(1, classes)]
    return joined(
        [tree for tree, _ in copies],
        classes,
        target=np.concatenate([np.full(tree.node_count, c) for tree, c in copies]),
        leaves=np.concatenate([tree.value[:, 0, c] - tree.value[:, 0, 0] for tree, c in copies]),
        moved=_in_single_precision,
    )


def joined(
    trees: Sequence[Any], classes: int, target: Ints, leaves: Floats, moved: Callable[[Any], Floats]
) -> Trees:
    """scikit-learn's trees as one rule. `moved` gives our thresholds from theirs."""

    def each(field: str) -> Ints:
        return np.concatenate([getattr(tree, field) for tree in trees])

    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    leaf, root_of_node = each("children_left") < 0, np.repeat(roots, sizes)
    return Trees(
        bias=np.zeros(classes),
        roots=roots,
        target=target,
        feature=np.where(leaf, LEAF, each("feature")),
        value=np.where(leaf, leaves, moved(each("threshold"))),
        left=np.where(leaf, 0, each("children_left") + root_of_node),
        right=np.where(leaf, 0, each("children_right") + root_of_node),
        missing_goes_left=each("missing_go_to_left").astype(bool),
    )


def _in_single_precision(thresholds: Any) -> Floats:
    """These trees round each input before comparing it, which in effect moves the threshold."""
    nearest = thresholds.clip(-1e38, 1e38).astype(np.float32)
    below = np.where(nearest <= thresholds, nearest, np.nextafter(nearest, np.float32(-np.inf)))
    return np.asarray((below.astype(float) + np.nextafter(below, np.float32(np.inf))) / 2)
