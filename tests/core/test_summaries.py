"""Fits from sums, against scikit-learn's on the pooled rows."""

import contextlib
from unittest import mock

import numpy as np
import polars as pl
import pytest
from collab_core.learners.logistic.newton import minimise
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from collab_core.algorithms.steering.pool import Pool
from collab_core.base.errors import InputError
from collab_core.data.rows import Rows
from collab_core.learners.logistic.design import design_from
from collab_core.learners.logistic.learner import Logistic
from collab_core.protocol.codec import parse
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Request
from collab_core.protocol.sums.derivatives import SumDerivatives
from collab_core.protocol.sums.held_out import SumHeldOut
from collab_core.protocol.sums.moments import SumMoments
from collab_core.protocol.sums.registry import (
    SUMS,
    decode_sum_query,
    decode_summary,
    encode_sum_request,
    encode_summary,
)
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.run.listener import SILENT
from collab_core.site.floors import BatchFloors
from coordinator.network.driver import MemoryNetwork, drive
from coordinator.run.preparation import prepare
from tests.support import as_rows, by_name, frame, learn, on_synthetic, settings_for, table_player

SIZE = 300


def table(seed, classes, size=SIZE):
    rows = frame(size, seed, noise=0.05).with_columns(born=pl.col("age") * 86_400 + 1.7e9)
    third = pl.when(pl.col("dose") > 1).then(pl.lit("worse")).otherwise("label").alias("label")
    return rows.with_columns(third) if classes == 3 else rows


def summed(learner, classes, size=SIZE):
    """With a minimum of 1, so that no cell is suppressed."""
    shares = (Share.SUMMARIES, Share.ROWS, Share.SUMMARIES)
    tables = [table(seed, classes, size) for seed in range(len(shares))]
    network = MemoryNetwork(
        table_player(f"s{i}", t, shares[i], min_batch=1) for i, t in enumerate(tables)
    )
    task = prepare(settings_for(0.2, 0, learner), network.describe(), "run", SILENT)
    pool = Pool(task)
    drive(pool.grow(dict.fromkeys(task.run.sites, size)), network)
    optima = []

    def spy(*arguments):
        optima.append((yield from minimise(*arguments)))
        return optima[0]

    with mock.patch("collab_core.learners.logistic.learner.minimise", spy):
        group = drive(pool.group(list(task.run.sites)), network)
    return group, optima[0], Rows.concat([*map(as_rows, tables)])


def moments_of(rows, minimum=1):
    return SumMoments().compute(rows, BatchFloors(minimum))


def chances(model, rows):
    scores = model.scores(rows.features)
    return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("learner", ["linear", "spline"])
def test_the_fit_from_sums_is_the_pooled_fit(learner, classes):
    group, optimum, rows = summed(learner, classes)
    model = group.plain_model
    inputs = (model.inputs(rows.features) - optimum.point.centre) / optimum.point.scale
    pooled = LogisticRegression(C=1 / optimum.penalty, solver="newton-cholesky", tol=1e-10)
    pooled.fit(inputs, rows.labels.codes)
    assert optimum.weights[:, :-1] == pytest.approx(pooled.coef_, abs=1e-3)
    assert chances(model, rows) == pytest.approx(pooled.predict_proba(inputs), abs=1e-4)
    # With its own encoder and its own choice of penalty, too.
    from_rows = Logistic(bends=learner == "spline")(rows)
    assert chances(model, rows) == pytest.approx(chances(from_rows, rows), abs=5e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_held_out_mistakes_are_close_to_refitting_without_each_row(classes):
    group, optimum, rows = summed("spline", classes, size=40)
    point, fit = optimum.point, LogisticRegression(C=1 / optimum.penalty)
    inputs, truth = (
        (point.model.inputs(rows.features) - point.centre) / point.scale,
        rows.labels.codes,
    )
    others = ~np.eye(len(rows), dtype=bool)
    exact = sum(fit.fit(inputs[o], truth[o]).predict(inputs[~o]) != truth[~o] for o in others)[0]
    assert group.plain_model.mistakes(rows).sum() + 2 < exact
    assert abs(group.mistakes - exact) <= 2


def test_rare_values_are_suppressed_and_not_zero():
    row = pl.int_range(40)
    rows = as_rows(
        frame(40).with_columns(
            ward=pl.when(row < 3).then(pl.lit("secret")).otherwise(pl.lit("east")),
            spare=pl.when(row == 0).then(7.5),
        )
    )
    moments = moments_of(rows, minimum=10)
    assert set(moments.suppressed) == {"ward", "spare"}
    assert (moments.categories["ward"], set(moments.numeric)) == ({"east": 37}, {"age", "dose"})


LONE = pl.int_range(200) == 0
ONE_ROW_ALONE = {
    "class": pl.when(LONE).then(pl.lit("worse")).otherwise("label").alias("label"),
    "category": pl.when(LONE).then(pl.lit("east")).otherwise(pl.lit("west")).alias("ward"),
    "no category": pl.when(~LONE).then("ward"),
    "gap": pl.when(~LONE).then(pl.col("dose") ** 3).alias("spare"),
    "number": pl.when(LONE).then(1.5).alias("spare"),
    "flag": LONE.cast(pl.Float64).alias("spare"),
    "tail": pl.when(LONE).then(-9).otherwise(pl.col("dose").abs()).alias("dose"),
}


@pytest.mark.parametrize("rarity", ONE_ROW_ALONE)
def test_no_part_of_a_sum_is_one_rows_own(rarity):
    design = design_from(moments_of(as_rows(table(1, 3))), bends=True)
    point, rows = design.point(np.zeros(design.shape)), table(0, 2, 200)
    rows = as_rows(rows.with_columns(ONE_ROW_ALONE[rarity]))

    def highest_leverage(minimum):
        """It is 1 for a row that some combination of the inputs and classes singles out."""
        ((_, inputs, _, truth),) = point.summable(rows, BatchFloors(minimum))
        columns = np.column_stack([inputs, np.eye(3)[truth]])
        return np.diag(columns @ np.linalg.pinv(columns, 1e-9)).max()

    assert highest_leverage(1) == pytest.approx(1)
    assert highest_leverage(10) < 0.9
    assert moments_of(rows, 10).summed == 200 - (rarity == "class")


def test_a_spline_bends_where_a_line_cannot():
    band = pl.when(pl.col("dose").abs() < 0.7).then(pl.lit("ill")).otherwise(pl.lit("well"))
    tables = {name: frame(6_000, ord(name)).with_columns(label=band) for name in "ab"}

    def certified(learner):
        players = [table_player(name, rows, Share.SUMMARIES) for name, rows in tables.items()]
        return learn(players, 0.15, learner=learner).certified

    assert (certified("linear"), certified("spline")) == (False, True)


def test_share_levels_mix_and_the_learner_suits_them():
    def run(learner, shares=tuple(Share)):
        players = [table_player(s, frame(4_000, len(s)), s) for s in shares]
        return learn(players, learner=learner)

    result = run(None)
    bills = {name: site.bill for name, site in by_name(result).items()}
    assert (result.certified, result.settings.learner) == (True, "linear")
    assert bills["rows"].released == bills["rows"].train > 0
    assert bills["summaries"].train > bills["summaries"].released == bills["counts"].train == 0
    assert all(site.bill == site.usage.bill for site in result.sites)
    assert by_name(run("trees"))["summaries"].bill.train == 0
    with pytest.raises(InputError, match="trees needs rows"):
        run("trees", [Share.SUMMARIES, Share.COUNTS])


def test_summaries_find_sites_that_disagree_and_cost_about_what_rows_do():
    def median_cost(share):
        options = {"mode": "personalized", "share": share}
        runs = [on_synthetic("conflicting", 6, 4, 0.1, seed=seed, **options) for seed in range(5)]
        assert all(run.certified for run in runs)
        return np.median([run.bill.total for run in runs])

    assert median_cost(Share.SUMMARIES) < 1.5 * median_cost(Share.ROWS)


@pytest.mark.parametrize("blank", [None, "NA"])
def test_a_column_may_be_empty_at_a_site(blank):
    empty = frame(4_000, 1).with_columns(
        spare=pl.lit(blank, pl.String), ward=pl.lit(blank, pl.String)
    )
    players = [table_player(n, t, Share.SUMMARIES) for n, t in [("a", frame(4_000)), ("b", empty)]]
    assert learn(players, 0.25, learner="spline").certified


def test_a_draw_of_one_class_is_no_obstacle():
    rare = frame(4_000, noise=0).with_columns(label=pl.col("dose") > 2.7)
    assert learn([table_player("a", rare, Share.SUMMARIES)], 0.1).certified


@pytest.fixture(scope="module")
def exchanges():
    optimum, player = (
        summed("spline", 3)[1],
        table_player("a", table(0, 3), Share.SUMMARIES),
    )
    rows = ("run", player.description.stream_id, range(50))
    queries = [
        SumMoments(True),
        SumDerivatives(optimum.point),
        SumHeldOut(optimum.point, optimum.covariance, "ill"),
    ]
    assert [type(query) for query in queries] == SUMS
    requests = [Request(*rows, query) for query in queries]
    return player, [(r, encode_summary(r.query, player.answer(r))) for r in requests]


def test_sums_survive_the_wire(exchanges):
    player, pairs = exchanges
    for request, reply in pairs:
        message, query = encode_sum_request(request, request.query), request.query
        received = Request.about(message.range, decode_sum_query(message))
        assert received.query.fingerprint == query.fingerprint
        assert encode_summary(query, player.answer(received)) == reply
        assert encode_summary(query, decode_summary(query, reply, 50)) == reply


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.integers(0, 2), st.integers(0, 10**6), st.integers(0, 255))
def test_a_corrupted_request_or_summary_is_rejected_or_whole(exchanges, kind, position, byte):
    def corrupted(message):
        data = bytearray(message.SerializeToString())
        data[position % len(data)] = byte
        return bytes(data)

    request, reply = exchanges[1][kind]
    query = request.query
    with contextlib.suppress(InputError):
        message = parse(pb.SumRequest, corrupted(encode_sum_request(request, query)))
        assert isinstance(decode_sum_query(message), type(query))
    with contextlib.suppress(InputError):
        assert decode_summary(query, parse(pb.Summary, corrupted(reply)), 50).payload_bytes
