"""Estimates are no bounds, but an interval that says 95% must cover about that often."""

import pytest

from tests.statistical.intervals import DEFAULT_NOISE, coverage

COMMON, RARE = 0, -4  # log odds at which half of the rows are cases, and about 3%


@pytest.mark.parametrize("offset", [COMMON, RARE])
@pytest.mark.parametrize("noise", [0, DEFAULT_NOISE])
@pytest.mark.parametrize("sites", [2, 4, pytest.param(12, marks=pytest.mark.slow)])
def test_every_interval_covers_and_no_site_is_left_out_by_its_outcomes(sites, noise, offset):
    shares, bias = coverage(sites, noise, offset, range(300))
    assert {kind: share for kind, share in shares.items() if share < 0.92} == {}
    assert abs(bias) < 0.003
