"""Logistic regression that sets its own penalty.

Noisy labels want a strong penalty and separable ones almost none. The penalty follows the
evidence approximation (MacKay, "Bayesian Interpolation", 1992), which needs no held-out rows.
"""

import warnings

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from collab_core._data import Floats, Ints, Rows
from collab_core._learners.encoding import commonest_class, fit_encoder
from collab_core._models.model import Model
from collab_core._models.rules import Linear

_PENALTY_RANGE = (1e-3, 1e3)
_MAX_REFITS = 8
_MAX_NEWTON_WEIGHTS = 600


def fit_linear(rows: Rows) -> Model:
    labels = rows.labels.compact()
    encoder = fit_encoder(rows.features, fill_missing=True)
    if len(labels.levels) == 1 or encoder.width == 0:
        return commonest_class(rows)
    inputs = encoder.encode(rows.features)
    centre, scale = inputs.mean(axis=0), inputs.std(axis=0)
    # Indicators keep their scale: stretching a rare one would let it escape the penalty.
    scale[len(encoder.numbers) :] = 0.5
    scale[scale == 0] = 1
    estimator = fit_estimator((inputs - centre) / scale, labels.codes)
    weights = estimator.coef_ / scale
    bias = estimator.intercept_ - weights @ centre
    if len(labels.levels) == 2:
        weights, bias = np.vstack([np.zeros_like(weights), weights]), np.append(0.0, bias)
    return Model(labels.levels, encoder, Linear(weights, bias))


def fit_estimator(inputs: Floats, codes: Ints) -> LogisticRegression:
    small = inputs.shape[1] * codes.max() <= _MAX_NEWTON_WEIGHTS
    estimator = LogisticRegression(
        solver="newton-cholesky" if small else "lbfgs", max_iter=300, tol=1e-5, warm_start=True
    )
    penalty = 1.0
    with warnings.catch_warnings():
        # A rough fit is only a worse candidate: it is tested like any other.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", LinAlgWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        for _ in range(_MAX_REFITS):
            estimator.set_params(C=1 / penalty).fit(inputs, codes)
            previous, penalty = penalty, _next_penalty(estimator, inputs, penalty)
            if 0.8 < penalty / previous < 1.25:
                break
    return estimator


def _next_penalty(estimator: LogisticRegression, inputs: Floats, penalty: float) -> float:
    """The number of weights that the data pins down, over their squared size."""
    pinned = 0.0
    for chance in estimator.predict_proba(inputs).T[-len(estimator.coef_) :]:
        weighted = inputs * np.sqrt(chance * (1 - chance))[:, None]
        gram = weighted.T @ weighted if len(inputs) > inputs.shape[1] else weighted @ weighted.T
        curvature = np.linalg.eigvalsh(gram).clip(0)
        pinned += (curvature / (curvature + penalty)).sum()
    return float(np.clip(pinned / max((estimator.coef_**2).sum(), 1e-12), *_PENALTY_RANGE))
