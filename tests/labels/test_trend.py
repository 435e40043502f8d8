"""A learning curve through counts that are each of few rows."""

import numpy as np
import pytest

from collab_core.algorithms.steering.learning_curve import Judged, trend_of

SIZES = (250, 500, 1_000, 2_000)


def trends(error_at):
    rng = np.random.default_rng(0)
    records = ([Judged(200, rng.binomial(200, error_at(n)), n) for n in SIZES] for _ in range(100))
    return [trend_of(record, SIZES[-1], None, 1) for record in records]


@pytest.mark.parametrize("error_at", [lambda _: 0.12, lambda n: 0.05 + 3 / n**0.5])
def test_the_error_at_the_end_of_a_gentle_curve_is_closer_than_the_last_count(error_at):
    truth = error_at(SIZES[-1])
    found = np.array([trend.error for trend in trends(error_at)])
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.85 * np.sqrt(truth * (1 - truth) / 200)


def test_a_flat_record_is_told_from_a_steep_one():
    flat, steep = (
        [t.curve.factor(2) for t in trends(f)] for f in (lambda _: 0.12, lambda n: 40 / n)
    )
    assert np.median(flat) > 0.95
    assert np.median(steep) < 0.7
