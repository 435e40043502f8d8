"""Tolerances, intervals and censoring: valid, or else caught."""

import numpy as np
import pytest

from collab_core.certify.site_tests import FixedSizeTest
from collab_core.outcomes.events import Events
from tests.statistical.amounts import AMOUNTS, audit_amounts
from tests.statistical.scenarios import JUST_ABOVE
from tests.statistical.test_scenarios import DELTA, interval

pytestmark = pytest.mark.slow


def false_bounds(name, runs):
    return interval([audit_amounts(name, JUST_ABOVE, run)["false_bound"] for run in range(runs)])


@pytest.mark.parametrize("name", AMOUNTS)
def test_false_claims_stay_rare(name):
    assert false_bounds(name, 15).low <= DELTA


def test_that_check_fails_if_a_width_need_only_look_enough(monkeypatch):
    monkeypatch.setattr(FixedSizeTest, "_bound", lambda test, m, _: m.tally(test.seen).rate)
    assert false_bounds("coverage", 20).low > DELTA


def test_that_check_fails_if_the_censored_are_forgiven(monkeypatch):
    def failures(outcome, scores, truth):
        known = outcome._by_horizon(truth)
        return np.asarray((scores.argmax(axis=1) != known) & (known >= 0))

    monkeypatch.setattr(Events, "failures", failures)
    assert false_bounds("censored by their outcome", 4).low > DELTA
