"""Logistic regression on rows, by scikit-learn."""

import warnings
from collections.abc import Iterator
from copy import deepcopy

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from collab_core.data.rows import Floats, Ints, Rows
from collab_core.learners.encoding import commonest_class, fit_encoder
from collab_core.learners.logistic.penalty import (
    FIRST_PENALTY,
    MAX_REFITS,
    indicator_scale,
    next_penalty,
)
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.outcomes.classes import Classes

_MAX_NEWTON_WEIGHTS = 600
_ROWS_A_WEIGHT = 8  # from which rows are not separable by chance
_MISTAKES_A_WEIGHT = 0.5  # up to which they may be separable
_LOOSER = 30


def fit_linear(rows: Rows, penalty: float | None = None) -> Model:
    labels = rows.labels.compact()
    encoder = fit_encoder(rows.features, fill_missing=True)
    if len(labels.levels) == 1 or encoder.width == 0:
        return commonest_class(rows)
    inputs = encoder.encode(rows.features)
    centre, scale = inputs.mean(axis=0), inputs.std(axis=0)
    scale[len(encoder.numbers) :] = [*map(indicator_scale, centre[len(encoder.numbers) :])]
    scale[scale == 0] = 1
    estimator = fit_estimator((inputs - centre) / scale, labels.codes, penalty)
    weights = estimator.coef_ / scale
    return Model(
        Classes(labels.levels), encoder, Linear.of(weights, estimator.intercept_ - weights @ centre)
    )


def fit_estimator(inputs: Floats, codes: Ints, fixed: float | None = None) -> LogisticRegression:
    """With a `fixed` penalty, or else with the one that the evidence favours."""
    small = inputs.shape[1] * codes.max() <= _MAX_NEWTON_WEIGHTS
    estimator = LogisticRegression(
        solver="newton-cholesky" if small else "lbfgs", max_iter=300, tol=1e-5, warm_start=True
    )
    penalty = FIRST_PENALTY
    with warnings.catch_warnings():
        # A rough fit is only a worse candidate: it is tested like any other.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", LinAlgWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        if fixed:
            return estimator.set_params(C=1 / fixed).fit(inputs, codes)
        for _ in range(MAX_REFITS):
            estimator.set_params(C=1 / penalty).fit(inputs, codes)
            proposed = next_penalty(_hessians(estimator, inputs), estimator.coef_, penalty)
            if proposed is None:
                break
            penalty = proposed
        return _turned_to_separate(estimator, inputs, codes)


def _turned_to_separate(
    estimator: LogisticRegression, inputs: Floats, codes: Ints
) -> LogisticRegression:
    """Where labels have no noise, the evidence leaves a penalty that tilts the boundary.

    A looser fit that makes far fewer mistakes lends its direction, and not its sureness.
    """
    weights, mistakes = estimator.coef_.size, (estimator.predict(inputs) != codes).sum()
    if len(codes) < _ROWS_A_WEIGHT * weights or not 0 < mistakes <= _MISTAKES_A_WEIGHT * weights:
        return estimator
    looser = deepcopy(estimator).set_params(C=_LOOSER * estimator.C).fit(inputs, codes)
    if (looser.predict(inputs) != codes).sum() > mistakes / 2:
        return estimator
    scale = estimator.decision_function(inputs).std() / looser.decision_function(inputs).std()
    looser.coef_, looser.intercept_ = scale * looser.coef_, scale * looser.intercept_
    return looser


def _hessians(estimator: LogisticRegression, inputs: Floats) -> Iterator[Floats]:
    for chance in estimator.predict_proba(inputs).T[-len(estimator.coef_) :]:
        weighted = inputs * np.sqrt(chance * (1 - chance))[:, None]
        yield weighted.T @ weighted if len(inputs) > inputs.shape[1] else weighted @ weighted.T
