"""Whole runs with proof constants."""

import math

import pytest
from scipy.stats import binomtest

from collab_core.base.errors import InputError
from collab_core.learners.oracles.oracle import Oracle
from collab_core.models.model import Model
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.usage import Usage
from collab_core.run.listener import Listener
from coordinator.options.sites import Transport
from tests.support import PERSONALIZED, frame, learn, on_synthetic, table_player

ALGORITHMS = {
    "algorithm 1": {"algorithm": "paper", "mode": PERSONALIZED},
    "algorithm 2": {"algorithm": "paper"},
    "boosting": {"algorithm": "boosting"},
    "naive": {"algorithm": "naive"},
}
every_algorithm = pytest.mark.parametrize("options", ALGORITHMS.values(), ids=ALGORITHMS)
DELTA = 0.15


def prove(population, players, dimension, epsilon, learner, **options):
    options = {"delta": DELTA, "constants": "proof", "learner": learner} | options
    return on_synthetic(population, players, dimension, epsilon, **options)


@every_algorithm
@pytest.mark.parametrize(
    ("population", "dimension", "learner"),
    [("shifted", 2, "halfspace"), ("boxes", 1, "box"), ("uniform-convergence", 6, "worst-case")],
)
@pytest.mark.slow
def test_true_errors_are_within_epsilon_as_often_as_promised(
    options, population, dimension, learner
):
    results = [prove(population, 2, dimension, 0.4, learner, seed=s, **options) for s in range(20)]
    wrong = sum(not r.certified or any(s.true_error > 0.4 for s in r.sites) for r in results)
    assert binomtest(wrong, 20, alternative="less").proportion_ci().high <= DELTA
    assert {result.as_json()["guarantee"] for result in results} == {"theorem"}


def test_that_check_fails_with_too_small_a_sample(monkeypatch):
    monkeypatch.setattr("collab_core.stats.sample_sizes.Capacity.rows_to_learn", lambda *_: 10)
    results = [
        prove("uniform-convergence", 2, 20, 0.4, "worst-case", seed=seed, algorithm="naive")
        for seed in range(20)
    ]
    assert sum(any(site.true_error > 0.4 for site in r.sites) for r in results) > 10


@every_algorithm
def test_one_player_is_enough(options):
    assert prove("lower-bound", 1, 1, 0.2, "finite", **options).certified


@every_algorithm
def test_the_cost_is_stated_first_and_kept_to(options):
    said = []
    listener = Listener(observe=said.append, announce=said.append)
    result = prove("shifted", 3, 2, 0.4, "halfspace", listener=listener, **options)
    numbers = [int(word.replace(",", "")) for word in said[0].split() if word[0].isdigit()]
    _, luckiest, most, at_one_site = numbers
    assert luckiest <= result.bill.total <= min(most, 1.05 * luckiest + 30)
    assert max(site.bill.total for site in result.sites) <= at_one_site
    assert sum(spend.alpha for spend in result.spends) <= DELTA


@pytest.mark.slow
def test_algorithm_1_beats_naive_at_64_and_its_overhead_grows_like_ln_k():
    def cost(k, name, dimension=None):
        result = prove(
            "shifted", k, dimension or k, 0.05, "halfspace", delta=0.05, **ALGORITHMS[name]
        )
        assert result.certified
        return result.bill.total

    assert cost(64, "algorithm 1") < cost(64, "naive") / 2
    small, large = (cost(k, "algorithm 1") / cost(1, "naive", k) for k in (8, 64))
    assert 1 < large / small < math.log(64) / math.log(8)


@pytest.mark.slow
def test_a_million_samples_stream_over_grpc_to_the_same_vote():
    def run(transport):
        return prove("shifted", 2, 8, 0.08, "halfspace", algorithm="boosting", transport=transport)

    over_grpc = run(Transport.GRPC)
    assert over_grpc.bill.total > 10**6
    assert over_grpc.as_json() == run(Transport.MEMORY).as_json()


def test_an_exact_oracle_says_when_the_data_is_not_realizable():
    result = prove("shifted", 2, 2, 0.2, "halfspace", algorithm="paper", noise=0.05)
    assert result.exit_status == 2
    assert "not realizable" in str(result.failure)
    assert result.bill.released > 0
    assert not any(site.finding for site in result.sites)


@every_algorithm
@pytest.mark.parametrize(
    ("population", "learner"),
    [("shifted", "halfspace-erm"), ("boxes", "box-erm"), ("lower-bound", "finite-erm")],
)
def test_with_noise_an_error_minimiser_ends_in_the_certificate(options, population, learner):
    noise = 0.04 if options["algorithm"] == "naive" else 0.02
    result = prove(population, 3, 1, 0.3, learner, noise=noise, **options)
    assert result.certified
    assert result.as_json()["guarantee"] == "tested"
    assert all(noise <= site.true_error < 0.3 for site in result.sites)
    assert sum(spend.alpha for spend in result.spends) <= DELTA


@pytest.mark.parametrize("noise", [0.02, 0.085])
def test_the_stated_cost_covers_the_certificate_and_is_enough_as_a_budget(noise):
    def run(**options):
        return prove(
            "shifted", 3, 8, 0.1, "halfspace-erm", algorithm="naive", noise=noise, **options
        )

    said = []
    free = run(listener=Listener(announce=said.append))
    *_, most, at_one_site = [int(w.replace(",", "")) for w in said[0].split() if w[0].isdigit()]
    assert free.bill.total <= most
    assert max(site.bill.total for site in free.sites) <= at_one_site
    assert run(budget=most).spends == free.spends


def test_without_noise_an_error_minimiser_rests_on_the_theorem():
    assert prove("boxes", 2, 1, 0.3, "box-erm", algorithm="naive").by_theorem


def test_players_that_keep_failing_are_not_certified(monkeypatch):
    monkeypatch.setattr(Oracle, "fit_to_groups", lambda *_: Model.constant("0"))
    monkeypatch.setattr("collab_core.algorithms.paper.proof._is_consistent", lambda *_: True)
    for name in ("algorithm 1", "algorithm 2", "boosting"):
        result = prove("boxes", 2, 1, 0.2, "box", **ALGORITHMS[name])
        assert [site.status for site in result.sites] == ["not_certified"] * 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"learner": "trees"}, "known VC dimension"),
        ({"learner": "finite"}, "are for --synthetic lower-bound"),
        ({"learner": "halfspace", "epsilon": 0.01}, r"at most [\d,]+.*at a \(500 rows\)"),
        ({"learner": "halfspace", "epsilon": 0.5, "budget": 50}, "more than the budget of 50"),
        (
            {"learner": "halfspace", "share": ShareLevel.COUNTS},
            "needs --share rows or --exact-sums",
        ),
        ({"learner": "halfspace", "share": ShareLevel.COUNTS, "exact_sums": True}, "release none"),
        ({"learner": "box", "columns": ["ward"]}, "over categories, as in 'ward'"),
    ],
)
def test_it_refuses_before_touching_a_row(options, complaint):
    table = frame(500).select(*options.pop("columns", ["age"]), "label")
    share, exact_sums = options.pop("share", ShareLevel.ROWS), options.pop("exact_sums", False)
    player = table_player("a", table, share, exact_sums=exact_sums)
    with pytest.raises(InputError, match=complaint):
        learn([player], algorithm="naive", constants="proof", **options)
    assert player.answer(Usage("run")).bill.total == 0
