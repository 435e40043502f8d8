"""Boosted trees with no row leaving."""

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import RefusalError
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Request
from collab_core.site.floors import SiteFloors
from tests.core.test_sum_codecs import of_each_kind
from tests.support import PERSONALIZED, as_rows, frame, learn, table_player


def banded(seed, size=4_000, classes=2, flip=False):
    """No line parts these classes."""
    table = frame(size, seed)
    inside = (pl.col("dose").abs() < 0.7) ^ (pl.col("ward") == "east") ^ flip
    label = pl.when(inside).then(pl.lit("ill")).otherwise(pl.lit("well"))
    if classes == 3:
        label = pl.when(pl.col("age") > 57).then(pl.lit("old")).otherwise(label)
    return table.with_columns(label=label)


def players(shares, **options):
    return [table_player(f"s{i}", banded(i, **options), share) for i, share in enumerate(shares)]


@pytest.mark.parametrize("classes", [2, 3])
def test_it_is_the_default_and_releases_nothing(classes):
    result = learn(players([Share.TREES] * 2, classes=classes), 0.1, learner=None)
    assert (result.certified, result.settings.learner, result.bill.released) == (True, "trees", 0)
    assert 0 < result.round_trips < 600


def test_it_mixes_with_rows_and_meets_per_class_targets():
    targets = {"positive": "ill", "max_miss_rate": 0.15, "max_false_discovery_rate": 0.15}
    result = learn(players([Share.TREES, Share.ROWS]), None, learner=None, **targets)
    summed, released = (site.bill for site in result.sites)
    assert result.certified
    assert summed.train > summed.released == 0 < released.released


def test_sites_that_disagree_get_their_own_trees():
    sites = [table_player(f"s{i}", banded(i, flip=i > 1), Share.TREES) for i in range(4)]
    result = learn(sites, 0.15, learner=None, mode=PERSONALIZED)
    assert result.certified
    assert len({model.sha256 for model in result.predictor.by_site.values()}) > 1


def test_no_leaf_under_the_floor_is_proposed_or_summed():
    rows = as_rows(banded(0, 400))
    start = Model(("ill", "well"), Encoder((NumberInput("dose"),)), Trees.from_nodes(np.zeros(2)))
    propose = ProposeShapes(start, Part.ALL, (np.linspace(-3, 3, 200),), (0, 0), 8)

    def sizes(shapes):
        leaves = shapes.leaf_numbers(start.inputs(rows.features))
        return np.bincount(leaves.ravel(), minlength=shapes.leaves)

    assert sizes(propose.compute(rows, SiteFloors(10, 1))).min() >= 10
    fine = propose.compute(rows, SiteFloors(1, 1))
    summed = SumLeaves(start, Part.ALL, fine).compute(rows, SiteFloors(10, 1)).hessians[:, 0] > 0
    assert sizes(fine).min() < 10 <= sizes(fine)[summed].min()


def test_a_summaries_site_answers_nothing_about_trees():
    player = table_player("a", banded(0, 400), Share.SUMMARIES)
    for query in of_each_kind(as_rows(banded(0, 400))):
        if isinstance(query, BoostingQuery | NoisyQuery):
            with pytest.raises(RefusalError, match="Only its owner"):
                player.answer(Request("run", player.description.stream_id, range(400), query))
