"""The steps of the proofs, on runs in which players do fail TEST."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy.stats import binom

from collab_core.algorithms.paper.boosting import boosting
from collab_core.algorithms.paper.centralized import algorithm_2
from collab_core.algorithms.paper.constants import Constants, split
from collab_core.algorithms.paper.naive import naive
from collab_core.algorithms.paper.personalized import algorithm_1
from collab_core.algorithms.paper.proof import Proof
from collab_core.algorithms.task import Task
from collab_core.data.domain import Domain
from collab_core.learners.oracles.finite import FiniteClass
from collab_core.models.model import Model
from collab_core.outcomes.metrics import ERROR
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.simulation.populations.hard import PointSite
from collab_core.simulation.truth import true_rates
from collab_core.site.player import Player
from collab_core.site.streams import SyntheticStream
from collab_core.stats.sample_sizes import Capacity, most_mistakes_to_pass, rows_for_test
from coordinator.network.driver import drive
from tests.support import open_run

EPSILON, DELTA = 0.9, 0.1


class BarelyGoodEnough(Proof):
    """The real TEST, with an oracle that fails as many players as its error bound allows."""

    def __init__(self, task, sites):
        super().__init__(task, oracle=None)
        self.sites, self.mixtures, self.rounds = sites, [], []
        self.hypotheses = FiniteClass(Domain([site.points for site in sites.values()], len(sites)))

    def learn(self, mixtures, epsilon, delta):
        yield from ()
        self.mixtures.append(mixtures)
        victims = []
        for mixture in mixtures:
            allowance = epsilon * sum(mixture.values())
            for i in sorted(mixture, key=mixture.get, reverse=True):
                if (cost := mixture[i] * self.sites[i].mass) <= allowance:
                    victims.append(i)
                    allowance -= cost
        return self.hypotheses._model(victims)

    def test(self, f, players, epsilon, delta):
        good = yield from super().test(f, players, epsilon, delta)
        self.rounds.append((set(players), good))
        return good


def run(construction, k, test_epsilon):
    """A model that is wrong on a player's point has an error just above TEST's cut there."""
    sites = {
        f"{i:03}": PointSite(f"{i:03}", (f"{i:03}",), 0.8 * test_epsilon, False) for i in range(k)
    }
    players = [
        Player(name, SyntheticStream(site.draw, "label", int(name)), Policy(ShareLevel.ROWS))
        for name, site in sites.items()
    ]
    network, run, certifier = open_run(players, EPSILON, DELTA)
    oracle = BarelyGoodEnough(Task(run=run, certifier=certifier, learner=None, rng=None), sites)
    learned = drive(construction(oracle, list(sites), EPSILON, DELTA), network)
    assert learned.proven == set(sites)
    assert all(true_rates(sites[i], learned.models[i], 0)[ERROR] <= EPSILON for i in sites)
    return oracle, learned


def failures(rounds):
    return Counter(i for tested, good in rounds for i in tested - good)


def test_at_least_half_retire_in_each_round_of_algorithm_1():
    oracle, learned = run(algorithm_1, 256, EPSILON)
    assert 3 <= len(oracle.rounds) <= 8
    assert all(len(good) >= len(tested) / 2 for tested, good in oracle.rounds)
    for (tested, good), (following, _) in zip(oracle.rounds, oracle.rounds[1:], strict=False):
        assert following == tested - good
    assert len({model.sha256 for model in learned.models.values()}) == len(oracle.rounds)


def test_lemma_3_4_bounds_the_groups_of_algorithm_2():
    k = 40
    oracle, learned = run(algorithm_2, k, EPSILON / 6)
    t = len(oracle.rounds)
    assert t == len(learned.models["000"].rule.members) == 70  # ceil(2.5 log_{8/7} 40)
    for r in range(1, t + 1):
        counters = failures(oracle.rounds[:r])
        groups = Counter(counters[i] for i in oracle.sites)
        assert all(size <= math.comb(r, c) * k / 8**c for c, size in groups.items())
        if r < t:
            assert [len(m) for m in oracle.mixtures[r]] == [groups[c] for c in sorted(groups)]
    assert 2 <= max(counters.values()) < 0.4 * t


def test_boosting_keeps_the_weights_small_and_bad_rounds_under_0_4_t():
    k = 40
    oracle, _ = run(boosting, k, EPSILON / 6)
    for r, (weights,) in enumerate(oracle.mixtures):
        counters = failures(oracle.rounds[:r])
        assert weights == {i: 2 ** counters[i] for i in oracle.sites}
        assert sum(weights.values()) <= k * (9 / 8) ** r
    assert 2 <= max(failures(oracle.rounds).values()) < 0.4 * len(oracle.rounds)


@pytest.mark.parametrize("epsilon", [0.5, 0.05, 0.05 / 6, 1e-4])
@pytest.mark.parametrize("delta", [0.1, 1e-3, 1e-7])
@pytest.mark.parametrize("block", [1, 10])
def test_both_error_rates_of_test_are_within_delta(epsilon, delta, block):
    rows = rows_for_test(epsilon, delta, block)
    cut = most_mistakes_to_pass(epsilon, rows)
    assert rows % block == 0
    assert cut <= 0.75 * epsilon * rows < cut + 1
    fails_good, passes_bad = binom.sf(cut, rows, epsilon / 2), binom.cdf(cut, rows, epsilon)
    assert delta / 10 < max(fails_good, passes_bad) <= delta


def test_the_sample_bound_is_the_cited_one():
    assert (
        Capacity(10).rows_to_learn(0.05, 0.05) == 2_562
    )  # (20 ln 120 + ln 40) / (0.05 (1 - √0.05))
    assert Capacity(10, 10 * math.log(2)).rows_to_learn(0.05, 0.05) == 199  # ln(1024 / 0.05) / 0.05


def test_a_draw_from_a_mixture_is_one_multinomial_split():
    rng = np.random.default_rng(0)
    draws = [split(100, {"a": 1, "b": 3}, rng) for _ in range(2_000)]
    assert {sum(draw.values()) for draw in draws} == {100}
    counts = [draw["a"] for draw in draws]
    assert (np.mean(counts), np.var(counts)) == pytest.approx((25, 18.75), rel=0.1)


@pytest.mark.parametrize(
    ("construction", "rounds", "learning", "testing"),
    [
        (naive, 1, (0.3, 0.1 / 20), None),
        (algorithm_1, 5, (0.3 / 4, 0.1 / 10), (0.3, 0.1 / 10)),
        (algorithm_2, 57, (0.05 / 16, 0.1 / (2 * 57**2)), (0.05, 0.1 / (2 * 57))),
        (boosting, 19, (0.05 / 16, 0.1 / (2 * 19)), (0.05, 0.1 / (2 * 19))),
    ],
)
def test_the_parameters_are_the_printed_ones(construction, rounds, learning, testing):
    """For k = 20, epsilon = 0.3 and delta = 0.1, when no player ever passes."""
    learns, tests = [], []

    class Recording(Constants):
        def learn(self, mixtures, epsilon, delta):
            yield from ()
            learns.append((epsilon, delta))
            return Model.constant("0")

        def test(self, f, players, epsilon, delta):
            yield from ()
            tests.append((epsilon, delta))
            return set()

    list(construction(Recording(), [str(i) for i in range(20)], 0.3, 0.1))
    assert learns == [pytest.approx(learning)] * rounds
    assert tests == ([pytest.approx(testing)] * rounds if testing else [])


def test_test_divides_its_delta_among_the_players():
    sites = [PointSite(name, (name,), 0.1, False) for name in "abcd"]
    players = [
        Player(s.name, SyntheticStream(s.draw, "label", 0), Policy(ShareLevel.ROWS)) for s in sites
    ]
    network, run, certifier = open_run(players, EPSILON, DELTA)
    proof = Proof(Task(run=run, certifier=certifier, learner=None, rng=None), oracle=None)
    drive(proof.test(Model.constant("0"), "abcd", 0.1, 0.04), network)
    assert run.spent == 4 * rows_for_test(0.1, 0.01, 10) > 4 * rows_for_test(0.1, 0.04, 10)
