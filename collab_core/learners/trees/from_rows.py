"""Trees from released rows: gradient boosting, with a forest and a smooth fit as suits the rows."""

import warnings

import numpy as np
from sklearn import config_context

from collab_core.data.rows import Floats, Ints, Rows
from collab_core.learners.encoding import commonest_class, fit_encoder, ordered_by_content
from collab_core.learners.trees import boosted, extra_trees, random_forest, smooth
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.outcomes.classes import Classes

_UNANIMOUS = 6  # the log odds that a forest's full agreement stands for
_FOREST_SHARES = (0.5, 1, 0)  # that compete, where there are more than two classes; ties go first
_JUDGING = 4  # one row in so many judges them


def fit_trees(rows: Rows) -> Model:
    labels = rows.labels.compact()
    classes = len(labels.levels)
    competes = classes > 2 and extra_trees.fits_in_memory(len(rows), classes)
    # With gaps filled and flagged, a forest can split until each leaf has one class.
    encoder = ordered_by_content(fit_encoder(rows.features, fill_missing=competes), rows.features)
    if classes == 1 or encoder.width == 0:
        return commonest_class(rows)
    inputs, codes = encoder.encode(rows.features), labels.codes
    with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
        warnings.filterwarnings("ignore", "The number of unique classes")  # usual in a small draw
        blend = smooth.fit(inputs, codes) if smooth.suits(inputs, codes) else None
        if competes:
            share = _best_forest_share(inputs, codes)
        else:
            share = 0.5 * random_forest.suits(len(rows), classes, is_smooth=blend is not None)
        parts = [(_boosted, 1 - share), (_forest, share)]
        rule = Trees.joined([fit(inputs, codes) * weight for fit, weight in parts if weight])
    if blend:
        rule = rule * (1 - blend.share) + blend.rule * blend.share
    return Model(Classes(labels.levels), encoder, rule)


def _boosted(inputs: Floats, codes: Ints) -> Trees:
    return boosted.export(boosted.fit_estimator(inputs, codes))


def _forest(inputs: Floats, codes: Ints) -> Trees:
    if codes.max() == 1:
        return random_forest.fit(inputs, codes) * _UNANIMOUS
    return extra_trees.fit(inputs, codes) * (3 * _UNANIMOUS)


def _best_forest_share(inputs: Floats, codes: Ints) -> float:
    is_held = np.arange(len(codes)) % _JUDGING == 0
    is_held[np.unique(codes, return_index=True)[1]] = False  # so that both fits know every class
    if not is_held.any():
        return _FOREST_SHARES[0]
    rules = (fit(inputs[~is_held], codes[~is_held]) for fit in (_boosted, _forest))
    by_boosting, by_forest = (rule.scores(inputs[is_held]) for rule in rules)

    def mistakes(share: float) -> int:
        scores = (1 - share) * by_boosting + share * by_forest
        return int((scores.argmax(axis=1) != codes[is_held]).sum())

    return min(_FOREST_SHARES, key=mistakes)
