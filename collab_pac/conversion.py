"""A fitted scikit-learn classifier as plain data."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier, SGDClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

from collab_core.base.errors import InputError
from collab_core.data.formats import ColumnFormat, Content, DecimalMark
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Kind
from collab_core.learners.trees import boosted, random_forest
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Trees
from collab_core.outcomes.classes import Classes
from collab_core.tables.reader import Table
from collab_core.tables.unlabelled import features
from collab_pac.frames import as_polars, warn
from collab_pac.preprocessing import Inputs, as_class, follow, unsupported
from coordinator.options.settings import Mode
from coordinator.predict.predictor import ANY_SITE, Predictor
from coordinator.predict.readings import SiteReading

_LINEAR = (
    LogisticRegression,
    LinearSVC,
    SGDClassifier,
    RidgeClassifier,
    Perceptron,
    LinearDiscriminantAnalysis,
)
_FORESTS = (RandomForestClassifier, ExtraTreesClassifier)
_TOLERATED = 0.005  # of rows, whose tied scores may round the other way


def converted(estimator: Any, example: Any) -> Predictor:
    estimator = getattr(estimator, "best_estimator_", estimator)
    *steps, last = (
        [s for _, s in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    )
    if not isinstance(
        last, (*_LINEAR, *_FORESTS, DecisionTreeClassifier, HistGradientBoostingClassifier)
    ):
        raise unsupported(last)
    try:
        check_is_fitted(last)
    except NotFittedError:
        raise InputError("The estimator has not been fitted. Call its fit first.") from None
    frame = as_polars(example)
    if frame.is_empty() or frame.width != getattr(estimator, "n_features_in_", frame.width):
        raise InputError(
            "The example does not fit the estimator. Give rows like its training rows."
        )
    is_linear = isinstance(last, _LINEAR)
    inputs = Inputs(follow(steps, frame.columns), fill_all=is_linear)
    rule = _linear(last, inputs) if is_linear else _rescaled(_trees(last), inputs)
    classes = Classes(tuple(map(as_class, last.classes_)))
    try:
        model = Model(classes, inputs.encoder, rule, LetterCase.IGNORED)
    except InputError:  # it tells apart names that differ only in case
        model = Model(classes, inputs.encoder, rule)
    numbers = ColumnFormat(Content.NUMBER, decimal=DecimalMark.POINT)
    formats = {name: numbers for name, kind in model.columns.items() if kind is Kind.NUMERIC}
    rows = features(
        Table(frame, "The example", warn), np.arange(len(frame)), model.columns, formats
    )
    ours = model.predict(rows).texts()
    theirs = [as_class(label) for label in estimator.predict(example)]
    differing = sum(a != b for a, b in zip(ours, theirs, strict=True))
    news = f"The converted model differs from the original on {differing:,} of {len(ours):,} rows."
    if differing > _TOLERATED * len(ours):
        raise InputError(f"{news} Simplify its preprocessing, or refit it with collab-pac.")
    if differing:
        warn(f"{news} A certificate is for the converted one.")
    return Predictor(Mode.CENTRALIZED, {ANY_SITE: model}, readings={ANY_SITE: SiteReading(formats)})


def _linear(estimator: Any, inputs: Inputs) -> Linear:
    coefficients = np.atleast_2d(estimator.coef_)
    weights = np.zeros((len(coefficients), inputs.encoder.width))
    np.add.at(weights.T, inputs.places, (coefficients * inputs.slopes).T)
    return Linear.of(weights, estimator.intercept_ + coefficients @ inputs.offsets)


def _trees(estimator: Any) -> Trees:
    if isinstance(estimator, HistGradientBoostingClassifier):
        if estimator.is_categorical_ is not None:
            raise InputError("Native categories cannot be converted. Use a OneHotEncoder instead.")
        return boosted.export(estimator)
    return random_forest.export(estimator)


def _rescaled(trees: Trees, inputs: Inputs) -> Trees:
    """Splitting on the encoder's inputs rather than on the scaled ones."""
    split, feature = trees.feature != LEAF, trees.feature.clip(0)
    with np.errstate(over="ignore"):
        thresholds = np.nan_to_num((trees.value - inputs.offsets[feature]) / inputs.slopes[feature])
    return replace(
        trees,
        feature=np.where(split, inputs.places[feature], LEAF),
        value=np.where(split, thresholds, trees.value),
    )
