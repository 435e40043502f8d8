"""The laws that every outcome keeps, and that learners and the privacy bounds rest on."""

import numpy as np
import pytest
from scipy.special import log_softmax

from collab_core.data.rows import Coded, Features, Measured, Rows
from collab_core.models.encoder import Encoder
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.models.scored_rows import ScoredRows
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.outcomes.metrics import Confusion
from collab_core.outcomes.numbers import CURVATURE, Intervals, Numbers
from collab_core.protocol.statistics.mistakes import Mistakes


def class_loss(outcome, scores, truth):
    return -log_softmax(scores, axis=1)[np.arange(len(scores)), truth]


# Each outcome, with labels of every kind that it can learn from, and its loss written out anew.
OUTCOMES = {
    "two classes": (Classes(("a", "b")), ("a", "b"), class_loss),
    "four classes": (Classes(tuple("abcd")), tuple("abcd"), class_loss),
}
every_outcome = pytest.mark.parametrize(
    ("outcome", "labels", "loss"), OUTCOMES.values(), ids=OUTCOMES
)
ROWS, STEP = 200, 1e-4


def some_rows(outcome, labels):
    rng = np.random.default_rng(1)
    codes = rng.integers(len(labels), size=ROWS).astype(np.int32)
    return rng.normal(0, 2, (ROWS, outcome.width)), outcome.truth(Coded(labels, codes))


@every_outcome
def test_gradients_and_curvatures_are_the_derivatives_of_the_loss(outcome, labels, loss):
    scores, truth = some_rows(outcome, labels)
    for i, step in enumerate(STEP * np.eye(outcome.width)[-outcome.free :]):
        up, here, down = (loss(outcome, scores + side * step, truth) for side in (1, 0, -1))
        slopes, bends = (up - down) / (2 * STEP), (up - 2 * here + down) / STEP**2
        assert np.allclose(outcome.gradients(scores, truth)[:, i], slopes, atol=1e-6)
        assert np.allclose(outcome.curvatures(scores, truth)[:, i], bends, atol=1e-5)


@every_outcome
def test_the_longest_gradient_is_that_of_the_worst_label(outcome, labels, loss):
    scores, _ = some_rows(outcome, labels)
    truths = (outcome.truth(Coded((label,), np.zeros(ROWS, np.int32))) for label in labels)
    lengths = [np.linalg.norm(outcome.gradients(scores, truth), axis=1) for truth in truths]
    assert np.allclose(np.max(lengths, axis=0), outcome.longest_gradients(scores))


@every_outcome
def test_the_first_scores_leave_no_gradient(outcome, labels, loss):
    _, truth = some_rows(outcome, labels)
    shares = np.bincount(outcome.bins_of(truth), minlength=outcome.label_bins) / ROWS
    first = np.pad(outcome.first_scores(shares), (outcome.width - outcome.free, 0))
    assert np.allclose(outcome.gradients(np.tile(first, (ROWS, 1)), truth).sum(axis=0), 0)


def test_a_row_of_an_unknown_class_fails_and_teaches_nothing():
    outcome, scores = Classes(("a", "b")), np.array([[0.0, 3.0]] * 3)
    truth = outcome.truth(Coded(("a", "b", "c"), np.arange(3, dtype=np.int32)))
    assert outcome.failures(scores, truth).tolist() == [True, False, True]
    assert (outcome.gradients(scores, truth)[:, 0] != 0).tolist() == [True, True, False]


EVENT = Events(("no", "yes"), (2.0, 10.0), (0.5, 1.0))


def number_loss(outcome, scores, truth):
    return CURVATURE / 2 * ((outcome.values(scores) - truth) / outcome.unit) ** 2


def width_loss(outcome, scores, truth):
    return CURVATURE * (abs(outcome.values(scores) - truth) / outcome.halves(scores) + scores[:, 1])


def event_loss(outcome, scores, truth):
    had_it, times = (truth[:, 0] == 1) & (truth[:, 1] <= 10), truth[:, 1]
    built_up = np.log(2) * np.exp(scores[:, 1]) * np.interp(times, [0, 2, 10], [0, 0.5, 1])
    return built_up - had_it * scores[:, 1]


@pytest.mark.parametrize(
    ("outcome", "loss"),
    [
        (Numbers(0, 9, 4, 2, reach=100), number_loss),
        (Intervals(0, 9, 4, 2, reach=100), width_loss),
        (EVENT, event_loss),
    ],
)
def test_an_amounts_gradients_are_those_of_its_loss_and_keep_their_bound(outcome, loss):
    rng = np.random.default_rng(2)
    labels = Measured(("no", "yes"), rng.integers(2, size=ROWS), rng.integers(15, size=ROWS) * 1.0)
    scores, truth = rng.normal(0, 0.6, (ROWS, outcome.width)), outcome.truth(labels)
    scores[:, 0] *= outcome is not EVENT
    step, gradients = STEP * np.eye(outcome.width)[-1], outcome.gradients(scores, truth)[:, 0]
    slopes = (loss(outcome, scores + step, truth) - loss(outcome, scores - step, truth)) / 2 / STEP
    assert np.allclose(gradients, slopes, atol=1e-5)
    assert (abs(gradients) <= outcome.longest_gradients(scores)).all()
    above, below = outcome.sides(scores, truth)
    assert min(above.min(), below.min()) >= 0
    assert np.array_equal(np.sign(above - below)[:, 0], np.sign(gradients))


def test_a_test_reads_the_true_number_however_far_beyond_the_range():
    outcome = Numbers(0, 10, centre=10, tolerance=1)
    truth = outcome.truth(Measured.of_numbers(np.array([10, 11, 11.001, 1e9, np.nan])))
    assert outcome.failures(np.zeros((5, 1)), truth).tolist() == [False, False, True, True, True]


@pytest.mark.parametrize(
    ("lead", "expected"), [(1, Confusion(6, 5, 1, 0, 5)), (-1, Confusion(6, 3, 3, 3, 0))]
)
def test_the_censored_count_against_the_model_for_every_rate(lead, expected):
    # An event at the horizon; one after it; two who reach it; and two who are last seen before it.
    labels = Measured(
        ("no", "yes"), np.array([1, 1, 0, 0, 0, 0]), np.array([10, 11, 10, 12, 9, 0.0])
    )
    model = Model(EVENT, Encoder(), Linear(np.zeros((2, 0)), np.array([0.0, lead])))
    test, rows = Mistakes(model, "yes"), Rows(Features((), np.zeros((6, 0))), labels)
    assert test.confusion(test.compute(ScoredRows(rows)), 6) == expected
