import numpy as np
import pytest

from collab_core.data.rows import Kind
from collab_core.learners.logistic.linear import fit_linear
from collab_core.outcomes.metrics import ERROR
from collab_core.simulation.populations import population
from collab_core.simulation.populations.site import Shape
from collab_core.simulation.truth import true_rates


@pytest.mark.parametrize("name", ["shifted", "outliers", "conflicting"])
def test_the_formula_for_true_error_matches_a_large_draw(name):
    rng = np.random.default_rng(0)
    sites = population(name, Shape(4, 6, seed=3))
    model = fit_linear(sites[0].draw(rng, 40))
    for site in sites:
        measured = model.failures(site.draw(rng, 400_000)).mean()
        assert true_rates(site, model, 0)[ERROR] == pytest.approx(measured, abs=0.003)


def test_one_site_in_sixteen_is_an_outlier():
    rng = np.random.default_rng(0)
    draws = [
        site.draw(rng, 5).features.numbers for site in population("outliers", Shape(32, 10, seed=0))
    ]
    assert [int(x.any(axis=0).sum()) for x in draws] == [10] * 2 + [4] * 30


@pytest.mark.parametrize("name", ["hospitals", "branches"])
def test_the_stories_have_both_kinds_of_column_and_gaps(name):
    features = population(name, Shape(2, 1, seed=0))[0].draw(np.random.default_rng(0), 500).features
    assert set(features.kinds().values()) == {Kind.NUMERIC, Kind.CATEGORICAL}
    assert np.isnan(features.numbers).any()
    assert any(None in column.texts() for column in features.categorical.values())
