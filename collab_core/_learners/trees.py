"""The `trees` learner: gradient boosting, or a forest where that suits the rows better."""

import warnings

from collab_core._data import Rows
from collab_core._learners import boosted, forest
from collab_core._learners.encoding import commonest_class, fit_encoder, ordered_by_content
from collab_core._models.model import Model


def fit_trees(rows: Rows) -> Model:
    labels = rows.labels.compact()
    as_forest = forest.suits(len(rows), len(labels.levels))
    # With gaps filled and flagged, a forest can split until each leaf has one class.
    encoder = ordered_by_content(fit_encoder(rows.features, fill_missing=as_forest), rows.features)
    if len(labels.levels) == 1 or encoder.width == 0:
        return commonest_class(rows)
    inputs = encoder.encode(rows.features)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # usual in a small draw
        if as_forest:
            rule = forest.export(forest.fit_estimator(inputs, labels.codes))
        else:
            rule = boosted.export(boosted.fit_estimator(inputs, labels.codes))
    return Model(labels.levels, encoder, rule)
