"""Differential privacy: no reply tells neighbouring tables apart by more than it is charged.

A node's noise cannot be seeded, so the margins are wide: a false alarm has a chance under 1e-9.
"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_core.base.errors import Reason, RefusalError
from collab_core.data.formats import ColumnFormat, Content
from collab_core.data.rows import Coded, Features, Rows
from collab_core.data.traits import Traits
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Node, Trees
from collab_core.protocol.policy import Policy, Share
from collab_core.protocol.queries import Floors, Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.score import Score
    Mechanism,
    NoisyLeafSums,
    NoisyMargins,
    NoisyQuery,
    NoisyScore,
)
from collab_core.site.ledger import Ledger
from collab_core.site.noise import SystemNoise
from collab_core.site.player import Player
from collab_core.site.streams import PublicStream, TableStream
from coordinator.results.wording import notes
from tests.core.test_sum_codecs import of_each_kind
from tests.support import PERSONALIZED, as_rows, frame, learn, simulated, threshold_model

DRAWS = 6_000
ENCODER = Encoder((NumberInput("x"),))
STUMP = Shapes(Trees.from_nodes(np.zeros(2), [Node(0, 0.0, 1, 2), Node(), Node()]))
UNTRAINED = Model(("0", "1"), ENCODER, Trees.from_nodes(np.zeros(2)))
# Each would spend about the same, and the replaced row moves it as far as any can.
KINDS = {
    "test": NoisyScore(threshold_model(0), 1).spending(1),
    "test by class": NoisyScore(threshold_model(0), 1, True, "1").spending(1),
    "leaves": NoisyLeafSums(UNTRAINED, 1, Shapes(STUMP.trees + STUMP.trees), 0.5).spending(0.1),
    "mistakes": NoisyMargins(threshold_model(0), 1).spending(0.1),
    "margins": NoisyMargins(threshold_model(0), 1, "1", (0.0,)).spending(0.1),
}


def table(last_x, last_label):
    cells = np.append(np.linspace(-1, 1, 19), last_x)[:, None]
    labels = np.append(np.arange(19) % 2, last_label).astype(np.int32)
    return Rows(Features(("x",), cells), Coded(("0", "1"), labels))


def private_player(rows, dp_epsilon=4):
    traits = Traits({"x": ColumnFormat(Content.NUMBER, range=(-1, 1))})
    stream, ledger = PublicStream(TableStream(rows, "label", 0), traits, "01"), Ledger()
    return Player("a", stream, Policy(Share.TREES, dp_epsilon=dp_epsilon), ledger), ledger


def ask(player, query, span=range(20), run="run"):
    return player.answer(Request(run, player.description.stream_id, span, query)).value.cells


def measured_over_charged(query, noise_share):
    player, ledger = private_player(table(0.5, 1))
    ask(player, query)
    charged = ledger.history[0].note["cost"]
    one, other = (query.compute(table(x, 1), Floors()).cells for x in (0.5, -0.5))
    first, second = (
        SystemNoise()
        .add(np.tile(cells[one != other], DRAWS), query.mechanism, noise_share * query.scale, "")
        .reshape(DRAWS, -1)
        for cells in (one, other)
    )
    shift = (one - other)[one != other]
    if query.mechanism is Mechanism.GAUSSIAN:  # the rho of the best linear test
        gap = (first @ shift).mean() - (second @ shift).mean()
        return gap**2 / (2 * (first @ shift).var()) / charged
    beyond = [((z - one[one != other]) * shift >= 0).all(axis=1).mean() for z in (first, second)]
    return np.log(beyond[0] / beyond[1]) / charged


def test_every_kind_of_noisy_reply_is_covered():
    assert {type(query) for query in KINDS.values()} == {
        k for k in SUMS if issubclass(k, NoisyQuery)
    }


@pytest.mark.parametrize("kind", KINDS)
def test_neighbours_differ_as_much_as_is_charged_and_more_with_half_the_noise(kind):
    assert 0.5 < measured_over_charged(KINDS[kind], 1) < 1.6
    assert measured_over_charged(KINDS[kind], 0.5) > 1.6


cell = st.tuples(st.floats(), st.integers(0, 1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.sampled_from(list(KINDS.values())), cell, cell)
def test_no_replaced_row_moves_a_reply_past_its_sensitivity(query, one, other):
    first, second = (query.compute(table(*row), Floors()).cells for row in (one, other))
    norm = 1 if query.mechanism is Mechanism.LAPLACE else 2
    assert np.linalg.norm(first - second, norm) <= query.sensitivity


def test_a_description_depends_on_no_cell():
    first, second = (private_player(table(*row))[0] for row in [(0.5, 1), (np.nan, 0)])
    assert first.description == second.description


def test_a_repeat_is_free_and_the_same_and_each_row_has_its_own_budget():
    player, _ = private_player(table(0.5, 1), dp_epsilon=1)
    whole = NoisyLeafSums(UNTRAINED, 1, STUMP, 0.5).spending(player.description.privacy.rho)
    first = ask(player, whole, range(10))
    assert (ask(player, whole, range(10), "another") == first).all()
    for span in (range(10), range(20)):
        with pytest.raises(RefusalError) as refusal:
            ask(player, replace(whole, scale=3 * whole.scale), span)
        assert refusal.value.reason is Reason.PRIVACY_LIMIT
    assert (ask(player, whole, range(10, 20)) != first).any()


def test_nothing_without_noise_is_answered():
    player = simulated({"a": frame(600)}, share="trees", dp_epsilon=1)["a"].player
    exact = [q for q in of_each_kind(as_rows(frame(600))) if not isinstance(q, NoisyQuery)]
    for query in [*exact, Sample(), Score(Model.constant("ill"), True)]:
        with pytest.raises(RefusalError, match="only with noise"):
            ask(player, query)


TARGETS = [
    {"epsilon": 0.25},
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
    policies = [("trees", 2), ("summaries", 6), ("counts", 1), ("trees", None), ("rows", None)]
    players = [
        simulated({f"s{i}": frame(6_000, i)}, share=share, dp_epsilon=budget)[f"s{i}"].player
        for i, (share, budget) in enumerate(policies)
    ]
    result = learn(players, learner=None, **targets)
    assert result.certified
    assert [bool(site.bill.train) for site in result.sites] == [True, True, False, True, True]
    assert "not private" in " ".join(notes(result))


def test_a_run_says_when_the_budget_and_not_the_data_stopped_it():
    sites = simulated({"a": frame(3_000)}, share="trees", dp_epsilon=0.05)
    result = learn([sites["a"].player], 0.15, learner=None)
    assert not result.certified
    assert "privacy budget at a" in " ".join(notes(result))
