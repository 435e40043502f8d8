"""Differential privacy: no reply tells neighbouring tables apart by more than it is charged.

A node's noise cannot be seeded, so the margins are wide: a false alarm has a chance under 1e-9.
"""

import math
from dataclasses import replace

import numpy as np
import pytest

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.rows import Coded, Features, Rows
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Node, Trees
from collab_core.models.scored_rows import ScoredRows
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.protocol.policy import LEAST_COST, Policy, ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.statistics.derivatives import Basis, Curvature, Gradient
from collab_core.protocol.statistics.histograms import Histograms, Residuals
from collab_core.protocol.statistics.margins import Margins
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.statistics.moments import Moments
from collab_core.protocol.statistics.odd_cells import OddCells
from collab_core.protocol.statistics.profile import Profile
from collab_core.protocol.sums import STATISTICS, Sum
from collab_core.protocol.usage import Action
from collab_core.protocol.watch import Watch, Watched
from collab_core.run.privacy import PrivacyPlan
from collab_core.site.ledger import Ledger
from collab_core.site.player import Player
from collab_core.site.release.noise import SeededNoise, SystemNoise
from collab_core.site.streams import TableStream
from coordinator.network.driver import MemoryNetwork
from coordinator.results.notes import notes
from coordinator.study.conduct import conduct
from tests.support import (
    PERSONALIZED,
    frame,
    learn,
    settings_for,
    simulated,
    stream_for,
    threshold_model,
)

DRAWS = 4_000
UNTRAINED = Model(Classes(("0", "1")), Encoder((NumberInput("x"),)), Trees.from_nodes(np.zeros(2)))
FLAT = replace(threshold_model(0), rule=replace(threshold_model(0).rule, weights=np.zeros((2, 1))))
AN_EVENT = replace(threshold_model(0), outcome=Events(("0", "1"), (1.0,)))
BASIS, CUTS = Basis.of(np.zeros(1), np.ones((1, 1))), (np.zeros(1),)
# With two rows that move it as far as any can.
KINDS = {
    "test": (Mistakes(threshold_model(0)), (0.5, 1), (-0.5, 1)),
    "test by class": (Mistakes(threshold_model(0), "1"), (0.5, 1), (-0.5, 1)),
    "margins": (Margins(threshold_model(0), "1", (0.0,)), (0.5, 1), (-0.5, 1)),
    "histograms": (Histograms(UNTRAINED, CUTS), (0.5, 1), (-0.5, 0)),
    "odd cells": (OddCells(UNTRAINED, -np.ones(1), np.ones(1), 1), (np.nan, 1), (5, 1)),
    "profile": (Profile(AN_EVENT, np.zeros(1), np.zeros(0), 1), (0.5, 1), (-0.5, 1)),
    "moments": (Moments(UNTRAINED, -np.ones(2), np.ones(2)), (1, 1), (-1, 0)),
    "gradient": (Gradient(FLAT, BASIS, 1), (1e6, 1), (1e6, 0)),
    "curvature": (Curvature(FLAT, BASIS, 1e3, 0.01), (0, 1), (1e3, 1)),
    "residuals": (
        Residuals(
            UNTRAINED, CUTS, Trees.from_nodes(np.zeros(2), [Node()]), np.array([[0, 1]]), 0.5
        ),
        (0.5, 1),
        (-0.5, 0),
    ),
}


def table(last_x, last_label):
    cells = np.append(np.linspace(-1, 1, 19), last_x)[:, None]
    labels = np.append(np.arange(19) % 2, last_label).astype(np.int32)
    return Rows(Features(("x",), cells), Coded(("0", "1"), labels))


def private_player(dp_epsilon=4):
    stream, ledger = TableStream(table(0.5, 1), "label", 0), Ledger()
    return Player("a", stream, Policy(ShareLevel.TREES, dp_epsilon=dp_epsilon), ledger), ledger


def costing(statistic, rho):
    action = Action.WATCH if isinstance(statistic, OddCells) else Action.SUM
    return Sum(statistic, action, scale=statistic.sensitivity / math.sqrt(2 * rho))


def ask(player, query, span=range(20), run="run"):
    if query.action is Action.WATCH:
        player.answer(Watch(run, Watched.INPUTS))
    stream = Watched.INPUTS if query.action is Action.WATCH else stream_for(player, run)
    return player.answer(Request(run, stream, span, query))


def measured_over_charged(kind, noise_share):
    """The rho of the best linear test between two neighbouring tables."""
    statistic, *neighbours = KINDS[kind]
    query, (player, ledger) = costing(statistic, 0.15), private_player()
    ask(player, query)
    one, other = (statistic.compute(ScoredRows(table(*row))) for row in neighbours)
    shift = (one - other)[one != other].astype(float)
    noisy = SystemNoise().add(np.tile(one[one != other], DRAWS), noise_share * query.scale)
    errors = (noisy.reshape(DRAWS, -1) - one[one != other]) @ shift
    return (shift @ shift) ** 2 / (2 * np.mean(errors**2)) / ledger.history[0].note["cost"]


def test_every_statistic_is_covered():
    assert {type(statistic) for statistic, _, _ in KINDS.values()} == set(STATISTICS)


@pytest.mark.parametrize("kind", KINDS)
def test_neighbours_differ_as_much_as_is_charged_and_more_with_half_the_noise(kind):
    assert 0.5 < measured_over_charged(kind, 1) < 1.2 < measured_over_charged(kind, 0.5)


@pytest.mark.parametrize("scale", [0.5, 1.4, 300])
def test_a_simulations_noise_has_a_nodes_law(scale):
    zeros = np.zeros(2 * DRAWS, dtype=np.int64)
    real, seeded = SystemNoise().add(zeros, scale), SeededNoise(0).add(zeros, scale)
    assert seeded.std() == pytest.approx(real.std(), rel=0.1)


def test_a_repeat_is_free_and_the_same_and_each_row_has_its_own_budget():
    (player, ledger), statistic = private_player(dp_epsilon=1), KINDS["residuals"][0]
    whole = costing(statistic, 0.999 * player.description.privacy.rho)
    first = ask(player, whole, range(10))
    assert (ask(player, whole, range(10)) == first).all()
    assert len(ledger.history) == 1
    for span in (range(10), range(20)):
        with pytest.raises(RefusalError) as refusal:
            ask(player, replace(whole, scale=3 * whole.scale), span)
        assert refusal.value.reason is Reason.PRIVACY_LIMIT
    assert (ask(player, whole, range(10, 20)) != first).any()


def test_nothing_without_noise_is_answered():
    player, ledger = private_player()
    for statistic, _, _ in KINDS.values():
        with pytest.raises(RefusalError, match="only with noise"):
            ask(player, replace(costing(statistic, 1), scale=0))
    with pytest.raises(RefusalError, match="releases no rows"):
        ask(player, Sample())
    assert not ledger.history


def test_however_much_noise_is_asked_for_a_query_has_a_least_cost():
    player, ledger = private_player()
    ask(player, Sum(KINDS["test"][0], scale=1e9))
    assert ledger.history[0].note["cost"] == LEAST_COST * player.description.privacy.rho


def chain_of_splits(trees, depth):
    """Only a row with x above 5 goes beyond the first split."""
    nodes = [node for i in range(depth) for node in (Node(0, 5.0, 2 * i + 1, 2 * i + 2), Node())]
    return replace(
        UNTRAINED, rule=Trees.joined([Trees.from_nodes(np.zeros(2), [*nodes, Node()])] * trees)
    )


class Counted(np.ndarray):
    """Counts the cells that are looked up in it."""

    looks = 0

    def __getitem__(self, index):
        Counted.looks += np.size(index)
        return np.asarray(self)[index]


@pytest.mark.parametrize("steady", [True, False])
def test_a_deep_model_takes_the_same_steps_whoever_is_in_the_table(steady):
    model = chain_of_splits(3, 30)
    model = replace(model, rule=replace(model.rule, value=model.rule.value.view(Counted)))

    def steps(last_x):
        Counted.looks = 0
        ScoredRows(table(last_x, 1), steady=steady).scores(model)
        return Counted.looks

    assert (steps(0.5) == steps(9)) == steady


def test_the_work_of_a_request_is_capped():
    with pytest.raises(RefusalError, match="more work"):
        ask(private_player()[0], costing(Mistakes(chain_of_splits(17_000, 60)), 0.01))


TARGETS = [
    {"epsilon": 0.25},
    {"epsilon": 0.3, "subgroup": ["ward", "age"]},
    {"epsilon": None, "best": True, "mode": PERSONALIZED},
    {
        "epsilon": None,
        "positive": "ill",
        "max_miss_rate": 0.35,
        "max_false_alarm_rate": 0.35,
        "mode": PERSONALIZED,
    },
]


@pytest.mark.parametrize("targets", TARGETS)
def test_sites_with_different_budgets_or_none_learn_together(targets):
    policies = [
        {"share": "trees", "dp_epsilon": 2},
        {"share": "summaries"},
        {"share": "counts", "dp_epsilon": 3},
        {"share": "trees", "exact_sums": True},
        {"share": "rows"},
    ]
    players = [
        simulated({f"s{i}": frame(6_000, i)}, **its)[f"s{i}"].player
        for i, its in enumerate(policies)
    ]
    result = learn(players, learner=None, **targets)
    assert result.status.is_success
    assert [bool(site.bill.train) for site in result.sites] == [True, True, False, True, True]


@pytest.mark.parametrize("share", ["summaries", "trees"])
@pytest.mark.parametrize(
    "targets", [*TARGETS, {"epsilon": 0.03}, {"epsilon": 0.06, "mode": PERSONALIZED}]
)
def test_no_row_pays_more_than_the_runs_share_of_what_it_had_left(share, targets):
    sites = simulated({f"s{i}": frame(3_000, i, flip=i > 2) for i in range(4)}, share=share)
    players = [site.player for site in sites.values()]
    players += [simulated({"t": frame(3_000, 9)}, share="counts")["t"].player]
    settings = settings_for(seed=0, learner=None, spend=0.4, **targets)
    for run, left in [("first", 0.6), ("second", 0.36)]:
        result = conduct(replace(settings, draft=run == "second"), MemoryNetwork(players), run)
        shares = [site.usage.privacy.share_left for site in result.sites]
        assert left <= min(shares) < left + 0.15


def test_a_spent_budget_is_refused_before_any_row_is_touched():
    players = [simulated({"a": frame(2_000)}, share="summaries")["a"].player]
    with pytest.raises(InputError, match=r"Give --spend 0\.01 or more"):
        learn(players, spend=0.001)
    assert learn([simulated({"a": frame(2_000)}, share="summaries")["a"].player], spend=0.01).bill
    assert learn(players, None, best=True, spend=1).sites[0].usage.privacy.spent == pytest.approx(
        8, rel=0.01
    )
    with pytest.raises(InputError, match="budget at a is used up"):
        conduct(settings_for(0.2, 0), MemoryNetwork(players), "again")


def test_rows_that_are_spent_are_left_out_of_later_runs():
    players = [simulated({"a": frame(6_000)}, share="summaries")["a"].player]
    first = learn(players, 0.2, spend=1)
    second = conduct(settings_for(0.2, 0), MemoryNetwork(players), "again")
    assert (first.certified, second.certified) == (True, True)
    assert second.sites[0].rows < 6_000 - first.bill.test + 1
    assert "budget is spent were left out" in " ".join(notes(second))


@pytest.mark.parametrize(
    ("share", "dp_epsilon", "is_held_back"),
    [("summaries", 0.1, True), ("summaries", 8, False), ("trees", 8, True), ("trees", 100, False)],
)
def test_a_run_says_when_the_noise_and_not_the_data_held_it_back(share, dp_epsilon, is_held_back):
    sites = simulated({"a": frame(6_000, noise=0.1)}, share=share, dp_epsilon=dp_epsilon)
    result = learn([sites["a"].player], 0.1, learner=None)
    assert not result.certified
    assert ("held the model back" in " ".join(notes(result))) == is_held_back


def test_a_peer_with_noise_is_not_asked_to_help_with_a_sum_that_has_none():
    sites = simulated({name: frame(200) for name in "abc"}, share="summaries")
    told = {name: site.player.description for name, site in sites.items()}
    told |= {name: replace(told[name], privacy=None) for name in "ab"}
    parties = PrivacyPlan(told, 0.25).parties(["a", "b"], ["c"])
    assert [party.sites for party in parties] == [("a",), ("b",)]
