"""Extremely randomised trees, which compete with boosting where there are more than two classes.

Boosting grows a tree for every class in every round, and each sees only a few rows of its own
class. A forest shares its trees among the classes, which suits some tables and not others.
"""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from collab_core.data.rows import Floats, Ints
from collab_core.learners.trees.random_forest import joined
from collab_core.models.rules import Trees

_TREES = 80
# A forest grows with its rows, and scikit-learn keeps a count of every class at every node.
_MAX_ROWS, _MAX_ROWS_TIMES_CLASSES = 10_000, 300_000


def fits_in_memory(rows: int, classes: int) -> bool:
    return rows <= _MAX_ROWS and rows * classes <= _MAX_ROWS_TIMES_CLASSES


def fit(inputs: Floats, codes: Ints) -> Trees:
    """A class scores its share of the votes."""
    return export(fit_estimator(inputs, codes)) * (1 / _TREES)


def fit_estimator(inputs: Floats, codes: Ints) -> ExtraTreesClassifier:
    forest = ExtraTreesClassifier(
        n_estimators=_TREES, max_features=0.4, max_depth=48, random_state=0
    )
    return forest.fit(inputs.clip(-1e30, 1e30), codes)  # it works in single precision


def export(estimator: ExtraTreesClassifier) -> Trees:
    """A leaf votes for its commonest class, which is its only one unless rows coincide."""
    trees = [member.tree_ for member in estimator.estimators_]
    winners = [np.where(t.children_left < 0, t.value[:, 0].argmax(axis=1), 0) for t in trees]
    shares = np.concatenate([tree.value[:, 0].max(axis=1) for tree in trees])
    return joined(trees, estimator.n_classes_, np.concatenate(winners), shares, np.nan_to_num)
