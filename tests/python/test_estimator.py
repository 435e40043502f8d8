"""The estimator among scikit-learn's own tools, and calls in a forked process."""

import multiprocessing
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_classifiers_train, check_estimator

import collab_pac
from collab_core.outcomes.calibration import Calibration
from collab_pac import CollabClassifier, CollabError
from tests.support import frame

pytestmark = pytest.mark.filterwarnings("ignore:Not certified")

TABLE = frame(2_000).with_columns(site=pl.int_range(2_000) % 2)
X, SITES = TABLE.select("age", "dose").to_numpy(), TABLE["site"].to_numpy()
Y = (TABLE["label"] == "ill").to_numpy()
_TOO_FEW = "it fits under 20 rows, which is less than a batch to train on and one to test"
EXCEPTIONS = {
    "check_n_features_in_after_fitting": _TOO_FEW,
    "check_classifier_data_not_an_array": _TOO_FEW,
    "check_fit2d_1feature": _TOO_FEW,
    "check_classifiers_train": "predict need not give the class that predict_proba finds likeliest",
}


def classifier(**options):
    return CollabClassifier(0.3, **{"learner": "linear", "random_state": 1} | options)


class WithoutProbabilities(CollabClassifier):
    predict_proba = property()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    checks = check_estimator(classifier(), expected_failed_checks=EXCEPTIONS)
    assert sum(check["status"] == "passed" for check in checks) > 40
    # The exceptions pass once their reasons are taken away.
    check_classifiers_train("it", WithoutProbabilities(**classifier().get_params()))
    for name in (name for name, reason in EXCEPTIONS.items() if reason is _TOO_FEW):
        getattr(sklearn.utils.estimator_checks, name)("CollabClassifier", classifier(min_batch=1))


def test_input_that_would_be_misread_is_refused():
    fitted = classifier().fit(X, Y)
    with pytest.raises(CollabError, match="X has 3 features"):
        fitted.predict(np.column_stack([SITES, X]))
    with pytest.raises(CollabError, match="continuous"):
        classifier().fit(X, X[:, 1].round(1))
    sites = [float("nan"), *map(str, SITES[1:])]
    with pytest.raises(CollabError, match="have no site"):
        classifier().fit(X, Y, sites)
    with pytest.raises(CollabError, match="a site for each"):
        fitted.predict(X, sites)


def test_an_own_learner_is_pickled_without_the_table():
    fitted = classifier(learner=LogisticRegression()).fit(X, Y)
    stored = pickle.dumps(fitted)
    assert (pickle.loads(stored).predict(X) == fitted.predict(X)).all()
    assert len(stored) < X.nbytes / 2


def test_a_personalized_model_is_cross_validated():
    flipped, options = Y ^ (SITES == 1), {"cv": 2, "error_score": "raise"}
    personalized, params = classifier(mode="personalized"), {"sites": SITES}
    with pytest.raises(CollabError, match="site_column"):
        cross_val_score(personalized, X, flipped, params=params, **options)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(personalized, X, flipped, params=params, **options)
    personalized.set_params(site_column="c3")
    within = cross_val_score(personalized, np.column_stack([X, SITES]), flipped, **options)
    assert min(*routed, *within) > 0.7


def test_probabilities_follow_the_order_of_the_classes():
    labels = np.where(Y, 10, 9)  # as text, these sort the other way
    fitted = classifier().fit(X, labels)

    def calibrate(calibrations):
        result = fitted.result_._result
        predictor = replace(result.predictor, calibrations=calibrations)
        fitted.result_._result = replace(result, predictor=predictor)

    calibrate({})
    assert not hasattr(fitted, "predict_proba")
    assert not hasattr(classifier(learner="box"), "predict_proba")
    calibrate({"all": Calibration(1.0, (0.0, 0.0))})
    fitted.classes_ = np.array([3, 9, 10])
    chances = fitted.predict_proba(X)
    assert (fitted.classes_[chances.argmax(axis=1)] == fitted.predict(X)).all()
    assert (chances[:, 0].max(), chances.sum(axis=1)) == (0, pytest.approx(1))


def simulate():
    options = {"epsilon": 0.3, "learner": "linear", "seed": 1}
    return collab_pac.simulate(TABLE, label="label", site_column="site", **options)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_told_at_once_what_to_do():
    model = simulate().model
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for call, arguments in [(simulate, ()), (model.predict, [X]), (classifier().fit, (X, Y))]:
            with pytest.raises(CollabError, match="spawn"):
                pool.apply_async(call, arguments).get(30)
