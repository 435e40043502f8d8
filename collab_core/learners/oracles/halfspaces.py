"""Halfspaces, by linear programming."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression

from collab_core.data.rows import Bools, Features, Floats
from collab_core.learners.oracles.oracle import HypothesisClass, numeric_encoder, two_classes
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.protocol.description import Description
from collab_core.stats.sample_sizes import Capacity

_NO_MARGIN = 1e-9
_PRUNING_ROUNDS = 60  # after these the active set only grows, which guarantees an end
_ROWS_TO_SCALE = 10_000


class Halfspaces(HypothesisClass):
    name = "halfspace"

    def __init__(self, sites: Sequence[Description]) -> None:
        self.outcome = two_classes(sites)
        self._encoder = numeric_encoder(sites)
        self.capacity = Capacity(self._encoder.width + 1)

    def consistent(self, features: Features, positive: Bools) -> Model | None:
        """Constraint generation: solve on a few rows, add those nearest or past the boundary."""
        if positive.all() or not positive.any():
            return self._constant(positive)
        x, sign = self._encoder.encode(features), np.where(positive, 1.0, -1.0)
        centre, scale = _standardisation(x)
        batch = min(len(x), 3 * self.capacity.vc_dimension)
        spread_out = np.linspace(0, len(x) - 1, batch).astype(int)
        active = np.union1d(spread_out, [positive.argmax(), positive.argmin()])
        for round_ in range(len(x) + _PRUNING_ROUNDS):
            normal, offset, margin = _widest_margin((x[active] - centre) / scale, sign[active])
            weights = normal / scale
            bias = float(offset - weights @ centre)
            margins = sign * (x @ weights + bias)
            if margin < _NO_MARGIN or margins[active].min() <= 0:
                break
            if margins.min() > margin / 100:
                return self._model(weights, bias)
            if round_ < _PRUNING_ROUNDS:
                active = active[np.argsort(margins[active], kind="stable")[:batch]]
            active = np.union1d(active, np.argpartition(margins, batch - 1)[:batch])
        return None

    def least_error(self, features: Features, positive: Bools, weights: Floats) -> Model:
        """The exact problem is NP-hard. Logistic loss stands in, refitted without its outliers."""
        x = self._encoder.encode(features)
        centre, scale = _standardisation(x)
        x, kept = (x - centre) / scale, np.ones(len(x), dtype=bool)
        fits: list[tuple[float, Floats, float]] = []
        with warnings.catch_warnings(action="ignore"):  # near-separable rows converge slowly
            while len(fits) < 3 and len(set(positive[kept].tolist())) == 2:
                fit = LogisticRegression(C=100, solver="newton-cholesky", tol=1e-8)
                fit.fit(x[kept], positive[kept], weights[kept] / weights.mean())
                margins = np.where(positive, 1, -1) * fit.decision_function(x)
                fits.append((weights[margins <= 0].sum(), fit.coef_[0] / scale, fit.intercept_[0]))
                kept = margins > -1
        _, normal, offset = min(fits, key=lambda fit: fit[0])
        return self._model(normal, float(offset - normal @ centre))

    def _constant(self, positive: Bools) -> Model:
        return self._model(np.zeros(self._encoder.width), 1.0 if positive.any() else -1.0)

    def _model(self, weights: Floats, bias: float) -> Model:
        return Model(self.outcome, self._encoder, Linear.of(weights, bias))


def _standardisation(x: Floats) -> tuple[Floats, Floats]:
    some = x[:: max(1, len(x) // _ROWS_TO_SCALE)]
    deviation = some.std(axis=0)
    return some.mean(axis=0), np.where(deviation > 0, deviation, 1)


def _widest_margin(x: Floats, sign: Floats) -> tuple[Floats, float, float]:
    """Maximise t subject to sign * (w.x + b) >= t, with each |w_j| <= 1 and t <= 1."""
    rows, width = x.shape
    solution = linprog(
        c=np.append(np.zeros(width + 1), -1),
        A_ub=np.column_stack([-sign[:, None] * x, -sign, np.ones(rows)]),
        b_ub=np.zeros(rows),
        bounds=[(-1, 1)] * width + [(None, None), (None, 1)],
        options={"presolve": False},
    )
    if solution.x is None:
        raise RuntimeError(f"the linear program failed: {solution.message}")
    return solution.x[:width], float(solution.x[width]), float(solution.x[width + 1])
