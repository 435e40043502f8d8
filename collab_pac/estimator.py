"""The whole method as a scikit-learn estimator."""

import inspect
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from collab_core.base.errors import InputError
from collab_core.base.spelling import fold, tidy
from collab_core.tables.options import CellOptions, ReadOptions
from collab_pac import keywords
from collab_pac.calls import in_memory
from collab_pac.frames import as_polars, as_series, is_pandas, warn, with_categories
from collab_pac.keywords import takes

_LABEL, _SITE = "(label)", "(site)"


class CollabClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that is certified at every site. Its parameters are the options of `simulate`.

    Preprocessing belongs inside `learner`. A step that was fitted upstream, on all the rows, has
    seen the test rows, and voids the certificate.

    Attributes
    ----------
    result_ : Result
    certified_ : bool
    classes_ : array
    """

    @takes(keywords.Estimator)
    def __init__(self, *args: Any, **options: Any) -> None:
        given = inspect.signature(CollabClassifier).bind(*args, **options)
        given.apply_defaults()
        self.__dict__.update(given.arguments)

    def fit(self, X: Any, y: Any, sites: Any = None) -> Self:  # noqa: N803
        """`sites` names each row's site. Without it, all the rows are one site."""
        frame = as_polars(X)
        labels = as_series(_LABEL, y)
        where = as_series(_SITE, np.full(frame.height, "all") if sites is None else sites)
        if not len(labels) == len(where) == frame.height:
            raise InputError(f"X has {frame.height:,} rows. Give y and sites one entry for each.")
        options = self.get_params(deep=False)
        options["seed"] = options.pop("random_state")
        if is_pandas(X):
            options["categorical"] = with_categories(
                X, ReadOptions.from_options(options)
            ).categorical
        table = frame.with_columns(labels, where)
        self.result_ = in_memory(table, _LABEL, _SITE, options, X)
        self.certified_ = self.result_.certified
        if not self.certified_:
            warn(repr(self.result_))
        self.classes_ = np.unique(np.asarray(y).ravel()[labels.is_not_null().to_numpy()])
        self.n_features_in_ = frame.width
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(frame.columns, dtype=object)
        return self

    def predict(self, X: Any, sites: Any = None) -> NDArray[Any]:  # noqa: N803
        """In personalized mode, `sites` names each row's site, or the one site of them all."""
        check_is_fitted(self)
        frame = as_polars(X)
        if not hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            if frame.width != self.n_features_in_:
                raise InputError(
                    f"X has {frame.width} columns. Give the {self.n_features_in_} of fit."
                )
            frame.columns = list(self.feature_names_in_)
        reading = {name: getattr(self, name) for name in CellOptions.options()}
        predicted = self.result_.model.predict(frame, site=sites, **reading)
        texts, rows = np.unique(predicted, return_inverse=True)
        spelled = [tidy(str(label)) for label in self.classes_]
        place = {fold(text): i for i, text in enumerate(spelled)}
        exact = {text: i for i, text in enumerate(spelled)}
        return np.asarray(self.classes_[[exact.get(t, place[fold(t)]) for t in texts]][rows])

    def score(self, X: Any, y: Any, sample_weight: Any = None, sites: Any = None) -> float:  # noqa: N803
        """The share of rows that it gets right."""
        right = self.predict(X, sites) == np.asarray(y).ravel()
        return float(np.average(right, weights=sample_weight))
