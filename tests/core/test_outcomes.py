"""The laws that every outcome keeps, and that learners and the privacy bounds rest on."""

import numpy as np
import pytest
from scipy.special import log_softmax

from collab_core.data.rows import Coded
from collab_core.outcomes.classes import Classes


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
        assert np.allclose(outcome.curvatures(scores)[:, i], bends, atol=1e-5)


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
