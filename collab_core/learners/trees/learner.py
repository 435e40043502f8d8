"""The `trees` learner: gradient boosting, a forest, or both, as suits the rows."""

import warnings

from collab_core.data.rows import Floats, Ints, Rows
from collab_core.learners.encoding import commonest_class, fit_encoder, ordered_by_content
from collab_core.learners.trees import boosted, extra_trees, random_forest
from collab_core.models.model import Model
from collab_core.models.rules import Trees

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
    return rule * (1 / 2) + votes * (_UNANIMOUS / random_forest.TREES / 2)
