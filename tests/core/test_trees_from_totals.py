"""Boosted trees with no row leaving."""

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import RefusalError
from collab_core.learners.logistic.design import Curve, design_from
from collab_core.learners.survey import Survey
from collab_core.learners.trees.steps import as_trees
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Node, Trees
from collab_core.outcomes.classes import Classes
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.statistics.histograms import Residuals
from collab_core.protocol.sums import Sum
from tests.support import PERSONALIZED, as_rows, frame, learn, simulated, table_player


def banded(seed, size=4_000, classes=2, flip=False):
    """No line parts these classes."""
    table = frame(size, seed)
    inside = (pl.col("dose").abs() < 0.7) ^ (pl.col("ward") == "east") ^ flip
    label = pl.when(inside).then(pl.lit("ill")).otherwise(pl.lit("well"))
    if classes == 3:
        label = pl.when(pl.col("age") > 57).then(pl.lit("old")).otherwise(label)
    return table.with_columns(label=label)


def players(sites, size=4_000, classes=2, **protection):
    tables = {f"s{i}": banded(i, size, classes) for i in range(sites)}
    return [site.player for site in simulated(tables, share="trees", **protection).values()]


# A rule that no single column shows needs more of these rows than default noise leaves room for.
PROTECTIONS = [{"dp_epsilon": 40}, {"exact_sums": True}]


@pytest.mark.parametrize(
    ("protection", "classes"), [({}, 2), *((its, 3) for its in PROTECTIONS), (PROTECTIONS[1], 2)]
)
def test_it_is_the_default_and_releases_nothing(protection, classes):
    result = learn(players(3, 6_000, classes, **protection), 0.15, learner=None)
    assert (result.certified, result.settings.learner, result.bill.released) == (True, "trees", 0)


@pytest.mark.parametrize("protection", [{"dp_epsilon": 60}, {"exact_sums": True}])
def test_a_fit_takes_at_most_200_round_trips(protection):
    result = learn(players(1, 12_000, **protection), None, learner="trees", best=True)
    assert 150 < result.round_trips <= 200
    assert result.sites[0].error_bound < 0.03


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_it_mixes_with_rows_and_meets_per_class_targets(protection):
    targets = {"positive": "ill", "max_miss_rate": 0.15, "max_false_discovery_rate": 0.15}
    mixed = [*players(1, 6_000, **protection), table_player("s1", banded(1, 6_000))]
    result = learn(mixed, None, learner=None, **targets)
    summed, released = (site.bill for site in result.sites)
    assert result.certified
    assert summed.train > summed.released == 0 < released.released


@pytest.mark.parametrize("protection", PROTECTIONS)
def test_sites_that_disagree_get_their_own_trees(protection):
    sites = [
        table_player(f"s{i}", banded(i, 8_000, flip=i > 1), ShareLevel.TREES, **protection)
        for i in range(4)
    ]
    result = learn(sites, 0.2, learner=None, mode=PERSONALIZED)
    assert result.certified
    assert len({model.sha256 for model in result.predictor.by_site.values()}) > 1


def test_the_smooth_start_scores_as_its_logistic_model_does():
    rows = as_rows(banded(0, classes=3))
    survey = Survey.of_rows(rows)
    design = design_from(survey, Curve.LEVELLED, 100)
    linear = design.model(np.random.default_rng(0).normal(size=design.shape))
    encoder = Encoder(
        tuple(map(NumberInput, survey.numbers)), categories=survey.commonest_levels(9)
    )
    trees = Model(linear.outcome, encoder, as_trees(linear, encoder, survey))
    gaps = abs(trees.scores(rows.features) - linear.scores(rows.features))
    assert gaps.mean() < 0.05 * linear.scores(rows.features).std()


def test_a_summaries_site_answers_nothing_about_trees():
    player = table_player("a", banded(0, 400), ShareLevel.SUMMARIES)
    start = Model(
        Classes(("ill", "well")), Encoder((NumberInput("dose"),)), Trees.from_nodes(np.zeros(2))
    )
    shape = Trees.from_nodes(np.zeros(2), [Node()])
    query = Sum(Residuals(start, (np.zeros(1),), shape, np.array([[0]]), 1), scale=1e9)
    with pytest.raises(RefusalError, match="Only its owner"):
        player.answer(Request("run", player.description.stream_id, range(400), query))
