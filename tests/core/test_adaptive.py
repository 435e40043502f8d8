from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collab_core.algorithms.registry import AlgorithmName
from collab_core.base.errors import InputError
from collab_core.learners.registry import LearnerName
from collab_core.protocol.policy import ShareLevel
from coordinator.options.settings import Mode
from tests.support import PERSONALIZED, as_rows, by_name, frame, learn, on_synthetic, table_player


def sites(*sizes, **options):
    return [table_player(f"s{i}", frame(n, seed=i, **options)) for i, n in enumerate(sizes)]


def statuses(result):
    return [site.status for site in result.sites]


def distinct_models(result):
    return len({model.sha256 for model in result.predictor.by_site.values()})


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize("players", [1, 5])
def test_it_certifies_and_the_true_error_agrees(mode, players):
    result = on_synthetic("shifted", players, 8, mode=mode)
    assert result.certified
    assert all(site.true_error <= site.error_bound == 0.05 for site in result.sites)
    assert mode is PERSONALIZED or distinct_models(result) == 1


@pytest.mark.parametrize("learner", [LearnerName.LINEAR, LearnerName.TREES])
def test_three_classes_with_a_one_class_site_and_an_empty_column(learner):
    def table(seed):
        return frame(2_000, seed).with_columns(label=(pl.col("age") // 10).clip(4, 6))

    players = [
        table_player("a", table(0)),
        table_player("b", table(1).filter(label=4)),
        table_player("c", table(2).with_columns(ward=None)),
    ]
    result = learn(players, learner=learner)
    assert result.certified
    assert result.predictor.by_site["a"].failures(as_rows(table(3))).mean() < 0.15


def test_collaboration_costs_less_than_learning_alone():
    alone = on_synthetic("shifted", 8, 24, 0.1, mode=PERSONALIZED, algorithm=AlgorithmName.ALONE)
    assert alone.certified
    assert distinct_models(alone) == 8
    assert on_synthetic("shifted", 8, 24, 0.1).bill.total < alone.bill.total / 2


def test_it_leans_on_the_hard_sites():
    steered = on_synthetic("outliers", 32, 32)
    even = on_synthetic("outliers", 32, 32, algorithm=AlgorithmName.UNIFORM)
    train = [site.bill.train for site in steered.sites]
    assert min(train[:2]) > max(train[2:])
    assert sum(train[:2]) / 2 > 4 * sum(train[2:]) / 30
    assert steered.bill.total < 0.8 * even.bill.total


@pytest.mark.slow
def test_a_hard_site_is_not_given_up_before_its_own_rows_are_in():
    assert on_synthetic("outliers", 64, 64, seed=5, algorithm=AlgorithmName.UNIFORM).certified


def test_conflicting_sites_get_their_own_models_or_an_early_stop():
    personalized = on_synthetic("conflicting", 8, 8, mode=PERSONALIZED)
    assert personalized.certified
    weights = [np.diff(m.rule.weights, axis=0)[0] for m in personalized.predictor.by_site.values()]
    assert np.corrcoef(weights[::2]).min() > 0.9 > np.corrcoef(weights[:2]).min()
    centralized = on_synthetic("conflicting", 8, 8)
    assert centralized.exit_status == 3
    assert centralized.advice.personalize
    assert centralized.bill.total < 3 * personalized.bill.total


def test_one_contrary_site_gets_its_own_model():
    players = [*sites(3_000, 3_000, 3_000), table_player("z", frame(3_000, seed=9, flip=True))]
    assert learn(players, mode=PERSONALIZED).certified


def test_out_of_reach_stops_early_and_suggests_an_epsilon_that_works():
    result = learn(sites(8_000, 8_000, 8_000, noise=0.25), epsilon=0.1)
    assert statuses(result) == ["not_certified"] * 3
    assert result.bill.total < 24_000 / 6
    assert all(0.25 < site.error_bound < 0.45 for site in result.sites)
    assert result.advice.epsilon < 0.42
    assert not result.advice.personalize
    assert learn(sites(8_000, 8_000, 8_000, noise=0.25), result.advice.epsilon).certified


@pytest.mark.parametrize("mode", Mode)
def test_one_hopeless_site_does_not_drain_the_others(mode):
    players = [*sites(20_000, 20_000), table_player("z", frame(20_000, seed=9, noise=0.3))]
    result = learn(players, mode=mode)
    assert statuses(result) == ["certified", "certified", "not_certified"]
    assert result.bill.total < 6_000


@pytest.mark.parametrize("size", [3, 15])
def test_a_tiny_site_is_named_and_the_others_are_certified(size):
    result = learn(sites(3_000, 3_000, size))
    assert statuses(result) == ["certified", "certified", "too_few_rows"]
    assert result.advice.rows_needed["s2"] > size
    assert result.exit_status == 3


def test_a_small_site_keeps_a_reserve_to_certify_with():
    def run(seed):
        tables = {"large": frame(5_000, seed), "small": frame(300, seed + 100)}
        return learn([table_player(name, table) for name, table in tables.items()], seed=seed)

    results = [run(seed) for seed in range(10)]
    assert sum(result.certified for result in results) >= 8
    assert all(by_name(result)["small"].finding.seen.rows >= 20 for result in results)


@pytest.mark.parametrize("mode", Mode)
def test_a_counts_site_is_certified_without_lending_a_row(mode):
    result = learn(
        [*sites(3_000), table_player("z", frame(3_000, 9), ShareLevel.COUNTS)], mode=mode
    )
    assert result.certified
    assert by_name(result)["z"].usage.bill.released == 0


def test_someone_must_lend_rows():
    with pytest.raises(InputError, match="no rows to train on at z"):
        learn([table_player("z", frame(500), ShareLevel.COUNTS)])


def test_a_tight_budget_is_named_as_the_cause():
    result = learn(sites(3_000, 3_000, 3_000), epsilon=0.08, budget=300)
    assert not result.certified
    assert result.advice.more_budget
    with pytest.raises(InputError, match="Raise --budget to 60"):
        learn(sites(100, 100, 100), budget=59)


def test_the_order_of_nodes_changes_nothing():
    forward, backward = learn(sites(900, 900, 900)), learn(sites(900, 900, 900)[::-1])
    assert forward.as_json() == backward.as_json()


@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(1, 900), max_size=3),
    shares=st.lists(st.sampled_from(ShareLevel), min_size=3, max_size=3),
    noise=st.sampled_from([0, 0.1, 0.5]),
    epsilon=st.sampled_from([0.001, 0.1, 0.2, 0.6, 0.99]),
    delta=st.sampled_from([1e-6, 0.05, 0.9]),
    budget=st.none() | st.integers(80, 1_500),
    mode=st.sampled_from(Mode),
)
def test_any_run_keeps_its_books(sizes, shares, noise, epsilon, delta, budget, mode):
    players = sites(400, noise=noise) + [
        table_player(f"t{i}", frame(size, i + 1, noise), shares[i]) for i, size in enumerate(sizes)
    ]
    result = learn(players, epsilon, delta=delta, budget=budget, mode=mode)
    assert result.bill.total <= (budget or 10**9)
    assert sum(spend.alpha for spend in result.spends) <= delta
    assert len(result.sites) == len(players)
    charged = Counter()
    for charge in result.charges:
        charged[charge.site, charge.purpose] += charge.rows
    for site in result.sites:
        assert site.bill == site.usage.bill
        assert charged[site.name, "train"] == site.bill.train
        assert charged[site.name, "test"] == site.bill.test
        assert (site.status == "certified") == (
            site.error_bound <= epsilon and not result.withheld.reason_at(site.name)
        )
