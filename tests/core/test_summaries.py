"""Fits from sums, against scikit-learn's on the pooled rows."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from collab_core.algorithms.steering.allowances import Allowances
from collab_core.algorithms.steering.pool import Pool
from collab_core.base.errors import InputError
from collab_core.data.rows import Rows
from collab_core.learners.logistic.design import design_from
from collab_core.learners.logistic.learner import Logistic
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Floors
from collab_core.stats.thresholds import at_shift
from collab_core.run.listener import SILENT
from collab_core.site.floors import BatchFloors, summable_rows
from coordinator.network.driver import MemoryNetwork, drive
from coordinator.run.conduct import conduct
from coordinator.run.preparation import prepare
from tests.support import as_rows, by_name, frame, learn, on_synthetic, settings_for, table_player

SIZE = 900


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
    pool = Pool(task, Allowances(task))
    drive(pool.grow(dict.fromkeys(task.run.sites, size)), network)
    group = drive(pool.group(list(task.run.sites)), network)
    return group, group.fit.memory, Rows.concat([*map(as_rows, tables)])


def moments_of(rows, minimum=1):
    return SumMoments().compute(rows, BatchFloors(rows, minimum))


def chances(model, rows):
    scores = model.scores(rows.features)
    return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("learner", ["linear", "spline"])
def test_the_fit_from_sums_is_the_pooled_fit(learner, classes):
    group, _, rows = summed(learner, classes)
    from_rows = Logistic(bends=learner == "spline")(rows)
    gaps = abs(chances(group.plain_model, rows) - chances(from_rows, rows))
    assert gaps.mean() < 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_held_out_mistakes_are_close_to_refitting_without_each_row(classes):
    rows = as_rows(table(0, classes, 120))
    design = design_from(moments_of(rows), bends=True)
    inputs = (design.encoder.encode(rows.features) - design.centre) / design.scale
    truth, fit = rows.labels.codes, LogisticRegression().fit(inputs, rows.labels.codes)
    point = design.point(np.column_stack([fit.coef_, fit.intercept_]))

    p, ones = (
        fit.predict_proba(inputs)[:, -point.free :],
        point.scored(point.model.inputs(rows.features))[0],
    )
    curvature = p[:, :, None] * (np.eye(point.free) - p[:, None, :])
    hessian = np.einsum("nab,ni,nj->aibj", curvature, ones, ones).reshape(point.size, -1)
    penalty = np.tile([*[1] * inputs.shape[1], 1e-6], point.free)
    held = SumHeldOut(point, np.linalg.inv(hessian + np.diag(penalty))).compute(rows, Floors())

    others = ~np.eye(len(rows), dtype=bool)
    exact = sum(fit.fit(inputs[o], truth[o]).predict(inputs[~o]) != truth[~o] for o in others)[0]
    assert held.fitted_mistakes + 2 <= exact
    assert abs(at_shift(held.table).mistakes - exact) < 2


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
    # A count of 37 in 40 would give the other 3 away.
    assert (moments.categories["ward"], set(moments.numeric)) == ({}, {"age", "dose"})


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
        batch = rows[summable_rows(rows.labels, minimum)]
        ((_, inputs, _, truth),) = point.summable(batch, BatchFloors(batch, minimum))
        columns = np.column_stack([inputs, np.eye(3)[truth]])
        return np.diag(columns @ np.linalg.pinv(columns, 1e-9)).max()

    assert highest_leverage(1) == pytest.approx(1)
    assert highest_leverage(10) < 0.9
    assert len(summable_rows(rows.labels, 10)) == 200 - 10 * (rarity == "class")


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
    assert bills["trees"].train > bills["trees"].released == 0
    assert bills["summaries"].train > bills["summaries"].released == bills["counts"].train == 0
    assert all(site.bill == site.usage.bill for site in result.sites)
    assert by_name(run("trees"))["summaries"].bill.train == 0
    with pytest.raises(InputError, match="trees cannot train from the summaries"):
        run("trees", [Share.SUMMARIES, Share.COUNTS])


def test_summaries_find_sites_that_disagree():
    options = {"mode": "personalized", "share": Share.SUMMARIES}
    assert all(
        on_synthetic("conflicting", 6, 4, 0.1, seed=s, **options).certified for s in range(5)
    )


def test_a_rare_class_is_learned_and_not_floored_away():
    targets = {"positive": "1", "max_miss_rate": 0.3, "max_false_alarm_rate": 0.3}
    assert on_synthetic("rare", 3, 4, None, share=Share.SUMMARIES, **targets).certified


def test_a_site_that_is_too_small_for_its_floors_is_only_tested():
    rare = frame(300, 1, noise=0).with_columns(
        label=pl.when(pl.col("dose") > 1.7).then(pl.lit("ill")).otherwise(pl.lit("well"))
    )
    tables = {"large": frame(4_000), "small": rare}
    result = learn([table_player(n, t, Share.SUMMARIES) for n, t in tables.items()], 0.6)
    small = by_name(result)["small"]
    assert small.bill.test > small.bill.train == 0
    assert any("small lent nothing" in caution for caution in result.cautions)


def test_a_repeated_run_gets_the_same_model_and_many_others_still_get_one():
    players = [table_player(name, frame(6_000, ord(name)), Share.SUMMARIES) for name in "ab"]

    def run(run_id, epsilon, learner):
        return conduct(settings_for(epsilon, 1, learner), MemoryNetwork(players), run_id)

    first = run("first", 0.08, "linear")
    assert all(
        run(f"run-{i}", 0.1 + i / 100, ["linear", "spline"][i % 2]).certified for i in range(12)
    )
    again = run("again", 0.08, "linear")
    assert (again.model_sha256, again.bill) == (first.model_sha256, first.bill)


@pytest.mark.parametrize("blank", [None, "NA"])
def test_a_column_may_be_empty_at_a_site(blank):
    empty = frame(4_000, 1).with_columns(
        spare=pl.lit(blank, pl.String), ward=pl.lit(blank, pl.String)
    )
    players = [table_player(n, t, Share.SUMMARIES) for n, t in [("a", frame(4_000)), ("b", empty)]]
    assert learn(players, 0.25, learner="spline").certified


def test_a_run_says_why_no_site_can_lend():
    rare = frame(4_000, noise=0).with_columns(label=pl.col("dose") > 2.7)
    with pytest.raises(InputError, match="--min-batch rows of each class"):
        learn([table_player("a", rare, Share.SUMMARIES)], 0.1)
