"""The whole method as scikit-learn estimators."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from collab_core.algorithms.registry import FROM_THE_PAPER
from collab_core.base.errors import InputError
from collab_core.base.spelling import fold, tidy
from collab_core.learners.registry import general_learners
from collab_core.tables.options import CellOptions, LabelKind, ReadOptions
from collab_pac import keywords
from collab_pac.calls import in_memory
from collab_pac.frames import as_polars, as_series, is_pandas, warn, with_categories
from collab_pac.keywords import takes
from coordinator.options.settings import Mode

_LABEL, _SITE = "(label)", "(site)"
_WITH_SITES = {"sites": True}


@dataclass(frozen=True, kw_only=True)
class _Parameters(keywords.Estimator):
    site_column: str | None = None


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share."""

    # With metadata routing on, cross-validation hands `sites` to each of these unasked.
    __metadata_request__fit = __metadata_request__score = _WITH_SITES
    __metadata_request__predict = _WITH_SITES

    @takes(_Parameters)
    def __init__(self, *args: Any, **options: Any) -> None:
        given = inspect.signature(_Estimator).bind(*args, **options)
        given.apply_defaults()
        self.__dict__.update(given.arguments)

    def fit(self, X: Any, y: Any, sites: Any = None) -> Self:  # noqa: N803
        """`sites` or `site_column` names each row's site. Otherwise all the rows are one site."""
        frame = as_polars(X)
        if not frame.width:
            raise InputError(
                f"X has 0 feature(s) (shape={np.shape(X)}) while a minimum of 1 is required."
            )
        y = _as_target(y)
        labels = as_series(_LABEL, y)
        options = self._options(labels)
        options["seed"], site_column = options.pop("random_state"), options.pop("site_column")
        self._require_one_source_of(sites)
        added = [labels]
        if site_column is None:
            added.append(as_series(_SITE, np.full(len(frame), "all") if sites is None else sites))
        if any(len(column) != frame.height for column in added):
            raise InputError(f"X has {frame.height:,} rows. Give y and sites one entry for each.")
        if is_pandas(X):
            options["categorical"] = with_categories(
                X, ReadOptions.from_options(options)
            ).categorical
        example = X if hasattr(X, "columns") else []
        table = frame.with_columns(added)
        self.result_ = in_memory(table, _LABEL, site_column or _SITE, options, example)
        self.certified_ = self.result_.certified
        if self.result_.status == "not_certified":
            warn(repr(self.result_))
        self._note_labels(np.asarray(y).ravel()[labels.is_not_null().to_numpy()])
        self.n_features_in_ = frame.width
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(frame.columns, dtype=object)
        return self

    def _options(self, labels: pl.Series) -> dict[str, Any]:
        """Those of the run. It raises InputError if the labels do not suit."""
        raise NotImplementedError

    def _note_labels(self, labels: NDArray[Any]) -> None:
        """Hears the labels that it was fitted to."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _to_predict(self, table: Any, sites: Any) -> dict[str, Any]:
        """The arguments of the model's `predict`."""
        check_is_fitted(self)
        self._require_one_source_of(sites)
        frame, site_column = as_polars(table), vars(self)["site_column"]
        # Columns are found by name only where both tables have names.
        if not (hasattr(table, "columns") and hasattr(self, "feature_names_in_")):
            if frame.width != self.n_features_in_:
                raise InputError(
                    f"X has {frame.width} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input. Give the columns of fit."
                )
            if hasattr(self, "feature_names_in_"):
                frame.columns = list(self.feature_names_in_)
        predictor = self.result_.model._predictor
        if predictor.mode is Mode.CENTRALIZED or len(predictor.by_site) == 1:
            site_column = site_column if site_column in frame.columns else None
        elif sites is None and site_column is None:
            raise InputError(
                "This model is personalized, so it needs each row's site. Give `sites`. Within "
                "cross-validation, put the sites in X and set `site_column`, or call "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        reading = {name: getattr(self, name) for name in CellOptions.options()}
        return {"table": frame, "site": sites, "site_column": site_column, **reading}

    def _require_one_source_of(self, sites: Any) -> None:
        if sites is not None and vars(self)["site_column"] is not None:
            raise InputError("Both `sites` and `site_column` name the sites. Leave out one.")


class CollabClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier that is certified at every site. Its parameters are the options of `simulate`.

    Preprocessing belongs inside `learner`. A step that was fitted upstream, on all the rows, has
    seen the test rows, and voids the certificate.

    Attributes
    ----------
    result_ : Result
    certified_ : bool
    classes_ : array
    """

    __metadata_request__predict_proba = _WITH_SITES

    def predict(self, X: Any, sites: Any = None) -> NDArray[Any]:  # noqa: N803
        """In personalized mode, `sites` names each row's site, or the one site of them all."""
        arguments = self._to_predict(X, sites)
        texts, rows = np.unique(self.result_.model.predict(**arguments), return_inverse=True)
        return np.asarray(self.classes_[self._places(texts)][rows])

    def _gives_probabilities(self) -> bool:
        if hasattr(self, "result_"):
            return bool(self.result_.model._predictor.calibrations)
        algorithm, learner = vars(self)["algorithm"], vars(self)["learner"]
        is_oracle = isinstance(learner, str) and learner not in general_learners()
        return not (is_oracle or algorithm in FROM_THE_PAPER)

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, sites: Any = None) -> NDArray[np.float64]:  # noqa: N803
        """Each row's calibrated probabilities, with a column for each of `classes_`.

        The class that `predict` gives need not be the likeliest: near the boundary, or after
        training for per-class targets.
        """
        arguments, model = self._to_predict(X, sites), self.result_.model
        found = model.predict_proba(**arguments)
        probabilities = np.zeros((len(found), len(self.classes_)))
        np.add.at(probabilities.T, self._places(model.classes), found.T)
        return probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None, sites: Any = None) -> float:  # noqa: N803
        """The share of rows that it gets right."""
        right = self.predict(X, sites) == np.asarray(y).ravel()
        return float(np.average(right, weights=sample_weight))

    def _options(self, labels: pl.Series) -> dict[str, Any]:
        _require_classes(labels)
        options: dict[str, Any] = self.get_params(deep=False)
        if options["outcome"] == LabelKind.NUMBER:
            raise InputError("A classifier predicts no number. Use CollabRegressor.")
        return options

    def _note_labels(self, labels: NDArray[Any]) -> None:
        self.classes_ = np.unique(labels)

    def _places(self, texts: Iterable[str]) -> list[int]:
        """Where each of the model's classes is in `classes_`."""
        spelled = [tidy(str(label)) for label in self.classes_]
        place = {fold(text): i for i, text in enumerate(spelled)}
        exact = {text: i for i, text in enumerate(spelled)}
        return [exact.get(text, place[fold(text)]) for text in texts]


class CollabRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """The same for a number. Give `tolerance` with `epsilon`, or `coverage`, or else `best`.

    Attributes
    ----------
    result_ : Result
    certified_ : bool
    """

    def predict(self, X: Any, sites: Any = None) -> NDArray[np.float64]:  # noqa: N803
        """In personalized mode, `sites` names each row's site, or the one site of them all."""
        arguments = self._to_predict(X, sites)
        return self.result_.model.predict(**arguments)

    def predict_interval(self, X: Any, sites: Any = None) -> NDArray[np.float64]:  # noqa: N803
        """Each row's lower and upper end, after a fit with `coverage`."""
        arguments = self._to_predict(X, sites)
        return self.result_.model.predict_interval(**arguments)

    def score(self, X: Any, y: Any, sample_weight: Any = None, sites: Any = None) -> float:  # noqa: N803
        """The coefficient of determination."""
        return float(r2_score(y, self.predict(X, sites), sample_weight=sample_weight))

    def _options(self, labels: pl.Series) -> dict[str, Any]:
        if labels.dtype.is_float() and labels.is_infinite().any():
            raise InputError(
                "y contains infinity. Give finite numbers, or NaN where none is known."
            )
        return dict(self.get_params(deep=False), outcome=LabelKind.NUMBER)


def _as_target(y: Any) -> Any:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None. Give the labels.")
    if hasattr(y, "__len__") and np.ndim(y) == 1:
        return y  # as it is, since an array would turn a gap among words into the word "nan"
    return column_or_1d(y, warn=True)


def _require_classes(labels: pl.Series) -> None:
    if labels.dtype.is_float() and (labels.drop_nulls() % 1 != 0).any():
        raise InputError(
            "Unknown label type: y is continuous. Give classes, as whole numbers or as text."
        )
    if labels.drop_nulls().n_unique() == 1:
        raise InputError("y has one class, so there is nothing to learn. Give rows of two or more.")
