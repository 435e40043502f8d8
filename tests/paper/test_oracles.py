import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_core.base.errors import NotRealizableError
from collab_core.data.domain import POINT_CLASSES, POINT_COLUMN
from collab_core.data.rows import Coded, Features, Rows
from collab_core.learners.oracles.boxes import Boxes
from collab_core.learners.oracles.finite import FiniteClass, WorstCaseFiniteClass
from collab_core.learners.oracles.halfspaces import Halfspaces
from collab_core.learners.oracles.oracle import Oracle
from collab_core.outcomes.metrics import ERROR
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.simulation.populations import hard, population
from collab_core.simulation.populations.site import Shape
from collab_core.simulation.truth import true_rates
from collab_core.site.player import Player
from collab_core.site.streams import TableStream


def rows_of(x, labels):
    x = np.array(x, dtype=float).reshape(len(labels), -1)
    names = tuple(f"x{i:02}" for i in range(x.shape[1]))
    return Rows(Features(names, x), Coded(("0", "1"), np.array(labels, dtype=np.int32)))


def oracle(kind, width, **options):
    stream = TableStream(rows_of(np.zeros((2, width)), [0, 1]), "label", 0)
    return Oracle(kind([Player("a", stream, Policy(ShareLevel.ROWS)).description]), **options)


def realizable(fit, rows):
    try:
        assert not fit(rows).failures(rows).any()
    except NotRealizableError:
        return False
    return True


@pytest.mark.parametrize(
    ("kind", "shattered", "one_more"),
    [
        (Halfspaces, [[0, 0], [1, 0], [0, 1]], [1, 1]),
        (Boxes, [[0], [1]], [2]),
        (Boxes, [[0, 1], [0, -1], [1, 0], [-1, 0]], [0, 0]),
    ],
)
def test_it_shatters_as_many_points_as_its_vc_dimension(kind, shattered, one_more):
    fit = oracle(kind, len(one_more))

    def shatters(points):
        labellings = itertools.product([0, 1], repeat=len(points))
        return all(realizable(fit, rows_of(points, labels)) for labels in labellings)

    assert fit.capacity.vc_dimension == len(shattered)
    assert shatters(shattered)
    assert not shatters([*shattered, one_more])


def test_constraint_generation_separates_a_large_badly_scaled_sample_or_says_none():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((100_000, 10))
    margins = z @ rng.standard_normal(10) + 1
    x, labels = z * np.geomspace(1e-3, 1e4, 10) + 50, margins > 0
    assert realizable(oracle(Halfspaces, 10), rows_of(x, labels))
    labels[np.argsort(np.abs(margins))[20_000]] ^= True
    assert not realizable(oracle(Halfspaces, 10), rows_of(x, labels))


points = st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=1, max_size=25)


@given(points)
def test_the_best_interval_is_exact(sample):
    x, labels = np.array(sample).T
    intervals = [(x >= low) & (x <= high) for low in range(10) for high in range(9)]
    best = min((inside != labels).sum() for inside in intervals)
    rows = rows_of(x, labels)
    assert oracle(Boxes, 1, tolerates_errors=True)(rows).failures(rows).sum() == best
    assert realizable(oracle(Boxes, 1), rows) == (best == 0)


@given(points)
def test_the_best_finite_function_is_exact(sample):
    codes, labels = np.array(sample).T
    names = (hard.BOTTOM, *"abcdefgh")
    features = Features((), np.empty((len(codes), 0)), {POINT_COLUMN: Coded(names, codes)})
    rows = Rows(features, Coded(POINT_CLASSES, labels))
    subsets = [ones for n in range(3) for ones in itertools.combinations(range(1, 9), n)]
    best = min((np.isin(codes, ones) != labels).sum() for ones in subsets)
    hypotheses = FiniteClass(hard.Domain([names[1:]], most_ones=2))
    assert np.exp(hypotheses.capacity.log_size) == pytest.approx(len(subsets))
    assert Oracle(hypotheses, tolerates_errors=True)(rows).failures(rows).sum() == best
    assert realizable(Oracle(hypotheses), rows) == (best == 0)


@pytest.mark.parametrize(("name", "kind"), [("shifted", Halfspaces), ("boxes", Boxes)])
def test_a_surrogate_comes_close_to_the_noise(name, kind):
    (site,) = population(name, Shape(1, 4, seed=0, noise=0.02))
    drawn = site.draw(np.random.default_rng(0), 20_000)
    rows = rows_of(drawn.features.numbers, drawn.labels.codes)
    assert 0.017 < oracle(kind, 4, tolerates_errors=True)(rows).failures(rows).mean() < 0.024


def test_a_fit_to_groups_is_good_on_each_not_just_on_average():
    # [0, 0] errs on 0 and 3 rows of ten; [0, 1] errs on 2 and 2, which is worse only in total.
    x = [0] * 8 + [1] * 2 + [0] * 7 + [1] + [3] * 2 + [2] * 20
    labels = [1] * 8 + [0] * 2 + [1] * 10 + [0] * 20
    rows, group = rows_of(x, labels), np.repeat([0, 1, 2], [10, 10, 20])
    fit = oracle(Boxes, 1, tolerates_errors=True)
    assert np.bincount(group, fit(rows).failures(rows)).tolist() == [0, 3, 0]
    assert np.bincount(group, fit.fit_to_groups(rows, group).failures(rows)).tolist() == [2, 2, 0]


def test_the_worst_consistent_function_fails_the_player_who_showed_least():
    shape, rng = Shape(3, 20, seed=0, epsilon=0.05), np.random.default_rng(0)
    sites = hard.uniform_convergence(shape)
    rows = Rows.concat(
        [site.draw(rng, n) for site, n in zip(sites, [5_000, 50, 5_000], strict=True)]
    )
    model = Oracle(WorstCaseFiniteClass(hard.uniform_convergence_domain(shape)))(rows)
    assert not model.failures(rows).any()
    errors = [true_rates(site, model, 0)[ERROR] for site in sites]
    assert errors[0] == errors[2] == 0
    assert 0.05 < errors[1] <= 0.1


def test_the_hard_instance_is_that_of_theorem_4_1():
    sites = population("lower-bound", Shape(2_000, 1, seed=0, epsilon=0.05))
    assert {site.mass for site in sites} == {0, 0.1}
    kinds = np.bincount([2 * bool(site.mass) + site.positive for site in sites])
    assert kinds.tolist() == pytest.approx([500] * 4, abs=70)
