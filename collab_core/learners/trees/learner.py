"""The `trees` learner: gradient boosting, a forest, or both, as suits the rows."""

import warnings

import numpy as np

from collab_core.data.rows import Floats, Ints, Rows
from collab_core.learners.encoding import commonest_class, fit_encoder, ordered_by_content
from collab_core.learners.trees import boosted, extra_trees, random_forest
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Trees

_UNANIMOUS = 6  # the log-odds that a forest's full agreement stands for


def fit_trees(rows: Rows) -> Model:
    labels = rows.labels.compact()
    as_forest = extra_trees.suits(len(rows), len(labels.levels))
    # With gaps filled and flagged, a forest can split until each leaf has one class.
    encoder = ordered_by_content(fit_encoder(rows.features, fill_missing=as_forest), rows.features)
    if len(labels.levels) == 1 or encoder.width == 0:
        return commonest_class(rows)
    inputs = encoder.encode(rows.features)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # usual in a small draw
        if as_forest:
            rule = extra_trees.export(extra_trees.fit_estimator(inputs, labels.codes))
        else:
            rule = _boost(inputs, labels.codes, len(labels.levels))
    return Model(labels.levels, encoder, rule)


def _boost(inputs: Floats, codes: Ints, classes: int) -> Trees:
    rule = boosted.export(boosted.fit_estimator(inputs, codes))
    if not random_forest.suits(len(inputs), classes):
        return rule
    votes = random_forest.export(random_forest.fit_estimator(inputs, codes))
    return _weighted_sum(1 / 2, rule, _UNANIMOUS / random_forest.TREES / 2, votes)


def _weighted_sum(weight: float, first: Trees, other_weight: float, second: Trees) -> Trees:
    leaves, start = [trees.feature == LEAF for trees in (first, second)], len(first.feature)
    weights = np.where(leaves[0], weight, 1), np.where(leaves[1], other_weight, 1)
    return Trees(
        bias=weight * first.bias + other_weight * second.bias,
        roots=np.append(first.roots, second.roots + start),
        target=np.append(first.target, second.target),
        feature=np.append(first.feature, second.feature),
        value=np.append(first.value * weights[0], second.value * weights[1]),
        left=np.append(first.left, np.where(leaves[1], 0, second.left + start)),
        right=np.append(first.right, np.where(leaves[1], 0, second.right + start)),
        missing_goes_left=np.append(first.missing_goes_left, second.missing_goes_left),
    )
