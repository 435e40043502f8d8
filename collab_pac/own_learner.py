"""A user's scikit-learn classifier or pipeline as the learner."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin, clone

from collab_core.base.errors import InputError
from collab_core.data.rows import Features, Floats, Kind, Rows
from collab_core.learners.encoding import commonest_class
from collab_core.learners.learner import Learner, Scores
from collab_core.models.encoder import Encoder
from collab_core.models.model import Model, Opaque
from collab_core.outcomes.classes import Classes
from collab_pac.frames import as_users, without_rows

_ENOUGH_ROWS = 200  # with fewer, an estimator may fail only for want of rows
_BATCH = 50
_NO_CHANCE = 1e-12


@dataclass(frozen=True)
class OwnLearner(Learner):
    """Each fit is of a new clone, on training rows alone, so nothing fitted earlier gets in."""

    estimator: Any
    columns: Mapping[str, Kind]  # in the user's order
    example: object  # the user's table
    labels: Mapping[str, Any]  # the user's own value for each class
    scores = Scores.USERS_OWN

    def __post_init__(self) -> None:
        fits = all(hasattr(self.estimator, name) for name in ("fit", "get_params"))
        if not fits or isinstance(self.estimator, type | RegressorMixin):
            raise InputError(
                f"{self.estimator!r} cannot be the learner. Give the name of a built-in one, or "
                "an instance of a scikit-learn classifier or pipeline."
            )
        parts = [self.estimator, *self.estimator.get_params().values()]
        if any(
            hasattr(part, "get_params") and not isinstance(part, type) and clone(part) is part
            for part in parts
        ):
            raise InputError(
                "The learner has a frozen part, which may have been fitted on the test rows. Give "
                "it unfitted, or `convert` the fitted model and `certify` it on other rows."
            )

    def __call__(self, rows: Rows) -> Model:
        classes = rows.labels.compact().levels
        if len(classes) == 1:
            return commonest_class(rows)
        estimator = clone(self.estimator)
        unseeded = [
            n for n, v in estimator.get_params().items() if n.endswith("random_state") and v is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, 0))
        values = np.array([self.labels.get(label, label) for label in classes])
        try:
            estimator.fit(self._table(rows.features), values[rows.labels.codes_in(classes)])
            together = self._scores(estimator, values, rows.features[:_BATCH])
            alone = [self._scores(estimator, values, rows.features[i : i + 1])[0] for i in (0, 1)]
        except ValueError as error:
            if len(rows) < _ENOUGH_ROWS:
                return commonest_class(rows)
            raise self._failure(error) from error

        if not np.allclose(together[:2], alone, rtol=1e-3, atol=1e-3):
            raise InputError(
                "The learner's answer for a row depends on chance or on the other rows in the "
                "batch, so no test can certify it. Use steps that are fitted once, in fit."
            )

        # A partial of a method can be pickled, which a closure cannot.
        light = replace(self, example=without_rows(self.example))
        score = partial(light._scores_or_error, estimator, values)
        rule = Opaque(score, self.columns, secrets.token_hex(16), np.zeros(len(classes)))
        return Model(Classes(classes), Encoder(), rule)

    def _scores_or_error(self, estimator: Any, values: Any, features: Features) -> Floats:
        try:
            return self._scores(estimator, values, features)
        except ValueError as error:
            raise self._failure(error) from error

    def _scores(self, estimator: Any, values: Any, features: Features) -> Floats:
        """Its own predictions always score highest. The margins only serve to move a threshold."""
        table = self._table(features)
        predicted = np.asarray(estimator.predict(table)).reshape(-1, 1) == values
        if hasattr(estimator, "predict_proba"):
            scores = np.log(np.asarray(estimator.predict_proba(table)).clip(_NO_CHANCE))
        elif hasattr(estimator, "decision_function"):
            scores = np.asarray(estimator.decision_function(table), dtype=float)
            scores = (
                np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
            )
        else:
            return np.asarray(predicted, dtype=float)
        order = list(getattr(estimator, "classes_", np.sort(values)))
        scores = scores[:, [order.index(value) for value in values]]
        return np.asarray(np.where(predicted, scores.max(axis=1, keepdims=True) + 1e-9, scores))

    def _table(self, features: Features) -> Any:
        texts = [name for name, kind in self.columns.items() if kind is Kind.CATEGORICAL]
        return as_users(features, self.columns, texts, self.example)

    def _failure(self, error: ValueError) -> InputError:
        return InputError(
            f"The learner failed: {error}\nIt gets the table's own columns, so it must handle "
            "their text, gaps and unseen categories itself, as a pipeline with an imputer and "
            "OneHotEncoder(handle_unknown='ignore') does."
        )
