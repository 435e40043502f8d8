"""One conformance suite, run over every learner."""

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from collab_core.learners.logistic import linear
from collab_core.learners.trees import boosted, extra_trees, random_forest, smooth
from collab_core.learners.trees import from_rows as learner
from collab_core.learners.trees.stairs import Stairs, as_tree
from collab_core.models.model import Model
from collab_core.outcomes.metrics import ERROR
from collab_core.simulation.populations import population
from collab_core.simulation.populations.site import Shape
from collab_core.simulation.truth import true_rates
from tests.support import as_rows, frame

LEARNERS = [linear.fit_linear, learner.fit_trees]


@pytest.fixture(params=LEARNERS, ids=["linear", "trees"])
def fit(request):
    return request.param


@pytest.mark.parametrize(
    ("size", "noise", "limit"), [(100, 0, 0.2), (5_000, 0, 0.03), (5_000, 0.2, 0.235)]
)
def test_it_learns_from_few_rows_or_many_and_clean_labels_or_noisy(fit, size, noise, limit):
    model = fit(as_rows(frame(size, noise=noise)))
    assert model.failures(as_rows(frame(10_000, seed=1, noise=noise))).mean() < limit


def test_the_same_rows_give_the_same_model(fit):
    assert fit(as_rows(frame(200))).sha256 == fit(as_rows(frame(200))).sha256


def test_one_class_gives_a_constant(fit):
    rows = as_rows(frame(100))
    only_well = rows[rows.labels.codes_in(["well"]) == 0]
    assert fit(only_well).sha256 == Model.constant("well").sha256


def test_rows_that_look_the_same_give_the_commonest_class(fit):
    table = pl.DataFrame({"x": [1.0] * 5, "y": [None] * 5, "label": ["a", "b", "b", "b", "a"]})
    assert fit(as_rows(table)).sha256 == Model.constant("b").sha256


@pytest.mark.parametrize("size", [2, 3, 10])
def test_every_row_may_be_its_own_class(fit, size):
    rows = as_rows(frame(size).with_columns(label=pl.int_range(size)))
    assert len(fit(rows).outcome.names) == size


def test_it_can_learn_from_which_cells_are_missing(fit):
    table = frame(400).with_columns(label=pl.col("spare").is_null())
    rows = as_rows(table, include=["spare"])
    assert fit(rows).failures(rows).mean() < 0.02


def test_a_rare_value_is_not_quoted_in_the_model(fit):
    table = frame(100)
    table[0, "ward"] = "Only Person"
    assert fit(as_rows(table)).encoder.categories[0].levels == ("east", "north", "west")


def test_column_order_does_not_matter_to_a_model(fit):
    model, table = fit(as_rows(frame(200))), frame(200, seed=1)
    turned = table.select(reversed(table.columns))
    assert np.array_equal(model.failures(as_rows(table)), model.failures(as_rows(turned)))


@pytest.mark.parametrize(
    ("module", "classes", "size"),
    [
        (linear, 2, 600),
        (linear, 4, 600),
        (boosted, 2, 4_500),
        (boosted, 4, 600),
        (extra_trees, 7, 600),
    ],
)
def test_the_exported_model_predicts_as_the_fitted_estimator(module, classes, size, monkeypatch):
    def table(seed):
        gap = pl.col("spare").is_null().cast(int)
        rows = frame(size, seed)
        return rows.with_columns(label=(pl.col("age") // 8 + gap) % classes)

    fitted = {}
    fit_estimator = module.fit_estimator

    def spy(inputs, *others):
        fitted.update(inputs=inputs, estimator=fit_estimator(inputs, *others))
        return fitted["estimator"]

    monkeypatch.setattr(module, "fit_estimator", spy)
    monkeypatch.setattr(learner, "_best_forest_share", lambda *_: int(module is extra_trees))
    monkeypatch.setattr(smooth, "suits", lambda *_: False)
    training = as_rows(table(0))
    model = (linear.fit_linear if module is linear else learner.fit_trees)(training)

    new = table(1)
    row = pl.int_range(len(new))
    new = new.with_columns(
        ward=pl.when(row < 50).then(pl.lit("unseen")).when(row >= 100).then("ward"),
        age=pl.when(row % 5 > 0).then("age"),
    )
    features = as_rows(new.with_columns(label=pl.lit("0"))).features
    inputs = model.encoder.encode(features)
    if module is linear:  # the estimator saw standardised inputs: recover that map from its data
        raw = model.encoder.encode(training.features)
        scale = fitted["inputs"].std(axis=0) / raw.std(axis=0)
        inputs = (inputs - raw.mean(axis=0)) * scale
    predicted = model.predict(features).codes
    assert len(set(predicted)) > 1
    assert np.array_equal(predicted, fitted["estimator"].predict(inputs))


def test_two_classes_on_few_rows_get_the_mean_of_boosting_and_a_forest(monkeypatch):
    members = []

    def spy(**options):
        members.append(DecisionTreeClassifier(**options))
        return members[-1]

    monkeypatch.setattr(random_forest, "DecisionTreeClassifier", spy)
    monkeypatch.setattr(smooth, "suits", lambda *_: False)
    rows, new = as_rows(frame(600, noise=0.1)), as_rows(frame(600, seed=1)).features
    model = learner.fit_trees(rows)
    seen, unseen = model.inputs(rows.features), model.inputs(new)
    assert np.isnan(unseen).any()
    log_odds = boosted.fit_estimator(seen, rows.labels.codes).decision_function(unseen)
    assert len(members) == 40
    no, yes = np.mean([tree.predict_proba(unseen) for tree in members], axis=0).T
    assert np.diff(model.scores(new)).ravel() == pytest.approx((log_odds + 6 * (yes - no)) / 2)


def trend_or_rule(rng, rows, is_trend):
    x = rng.standard_normal((rows, 8))
    truth = x.sum(axis=1) > 0 if is_trend else (x[:, 0] > 0) != (x[:, 1] > 0)
    cells = pl.DataFrame(np.exp(x)).with_columns(label=pl.Series(truth).cast(pl.String))
    return as_rows(cells)


@pytest.mark.parametrize(("is_trend", "ratio"), [(True, 0.6), (False, 1.1)])
def test_the_smooth_fit_helps_with_a_trend_and_leaves_a_rule_alone(is_trend, ratio, monkeypatch):
    rng = np.random.default_rng(0)
    draws, new = (
        [trend_or_rule(rng, 400, is_trend) for _ in range(6)],
        trend_or_rule(rng, 5_000, is_trend),
    )
    with_it = np.mean([learner.fit_trees(rows).failures(new) for rows in draws])
    monkeypatch.setattr(smooth, "suits", lambda *_: False)
    assert with_it < ratio * np.mean([learner.fit_trees(rows).failures(new) for rows in draws])


@pytest.mark.parametrize("unit", [1e-200, 1, 1e90])
def test_the_smooth_fit_takes_gaps_and_cells_that_hardly_differ(unit):
    rng, close = np.random.default_rng(0), [1.0, np.nextafter(1, 2), 1 + 2**-51]
    x = rng.standard_normal((300, 3))
    one_cell = np.append(1, np.full(299, np.nan))
    inputs = np.column_stack([unit * x, np.resize(close, 300), one_cell])
    inputs[::7, 0] = np.nan
    rule = smooth.fit(inputs, (x.sum(axis=1) > 0) * 1).rule
    rows = np.array([[first, 0, 0, 1, np.nan] for first in (-1e100, np.nan, 1e100)])
    low, gap, high = rule.scores(rows)[:, 1]
    assert low < gap < high


def test_a_table_over_two_inputs_is_the_same_as_a_tree():
    rng = np.random.default_rng(0)
    inputs = np.where(rng.random((500, 2)) < 0.1, np.nan, rng.integers(0, [5, 40], (500, 2)))
    axes = [Stairs.of(inputs, feature, 16) for feature in (1, 0)]
    table = rng.random([len(its.heights) for its in axes])
    expected = table[axes[0].steps, axes[1].steps]
    assert as_tree(table, axes).scores(inputs)[:, 1] == pytest.approx(expected)


def test_linear_loosens_its_penalty_on_separable_data():
    (site,) = population("shifted", Shape(1, 16, seed=0))
    model = linear.fit_linear(site.draw(np.random.default_rng(0), 4_000))
    assert true_rates(site, model, 0)[ERROR] < 0.004


@pytest.mark.parametrize(("noise", "low", "high"), [(0, 0.6, 0.95), (0.1, 1, 1)])
def test_a_looser_fit_turns_the_boundary_only_where_labels_are_clean(noise, low, high, monkeypatch):
    (site,) = population("shifted", Shape(1, 32, seed=0, noise=noise))
    draws = [site.draw(np.random.default_rng(seed), 1_500) for seed in range(12)]

    def error():
        return np.mean([true_rates(site, linear.fit_linear(rows), 0)[ERROR] for rows in draws])

    turned = error()
    monkeypatch.setattr(linear, "_turned_to_separate", lambda estimator, *_: estimator)
    assert low <= turned / error() <= high
