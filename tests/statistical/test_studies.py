"""Reruns, the reserve, cohorts and a later period: valid, or else caught."""

import pytest

from collab_core.site.selection import Selector
from coordinator.study import scoping
from tests.statistical.scenarios import JUST_ABOVE
from tests.statistical.studies import STUDIES, audit_study
from tests.statistical.test_scenarios import DELTA, interval


def false_bounds(name, runs):
    return interval([audit_study(name, JUST_ABOVE, run)["false_bound"] for run in range(runs)])


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_false_claims_stay_rare(name):
    assert false_bounds(name, 10).low <= DELTA


def test_that_check_fails_if_old_rows_may_hide_a_drift(monkeypatch):
    monkeypatch.setattr(scoping, "_since_the_model", lambda scope, *_: scope)
    assert false_bounds("certify, a new cohort", 3).low > DELTA


def test_that_check_fails_if_any_untouched_row_may_test(monkeypatch):
    monkeypatch.setattr(Selector, "_fair", lambda self, s: self._claimed(s) & self._may_test(s))
    assert false_bounds("a run on two cohorts", 4).low > DELTA
