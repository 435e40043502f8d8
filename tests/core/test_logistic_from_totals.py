"""Fits from sums, against scikit-learn's on the pooled rows."""

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.data.layout import Layout
from collab_core.data.rows import Rows
from collab_core.learners.groups.staged_pool import pool_for
from collab_core.learners.logistic.design import Curve
from collab_core.learners.logistic.learner import Logistic
from collab_core.learners.survey import Survey, surveyed
from collab_core.protocol.policy import ShareLevel
from collab_core.run.listener import SILENT
from collab_core.run.state import RunState
from collab_core.run.totals import Totals
from coordinator.network.driver import MemoryNetwork, drive
from coordinator.study.conduct import conduct
from coordinator.study.preparation import prepare
from tests.support import (
    as_rows,
    by_name,
    frame,
    learn,
    on_synthetic,
    settings_for,
    simulated,
    table_player,
)

SIZE = 900


def table(seed, classes, size=SIZE):
    rows = frame(size, seed, noise=0.05).with_columns(born=pl.col("age") * 86_400 + 1.7e9)
    third = pl.when(pl.col("dose") > 1).then(pl.lit("worse")).otherwise("label").alias("label")
    return rows.with_columns(third) if classes == 3 else rows


def summed(learner, tables, stages=1, **protection):
    """The second site shares rows, unless there is noise."""
    shares = (
        ShareLevel.SUMMARIES,
        ShareLevel.ROWS if protection else ShareLevel.SUMMARIES,
        ShareLevel.SUMMARIES,
    )
    network = MemoryNetwork(
        table_player(f"s{i}", its, shares[i], **protection if shares[i].sums else {})
        for i, its in enumerate(tables)
    )
    _, task = prepare(settings_for(0.2, 0, learner), network.describe(), "run", SILENT)
    pool = pool_for(task)
    for _ in range(stages):
        drive(pool.grow(dict.fromkeys(task.run.sites, len(tables[0]) // stages)), network)
        group = drive(pool.group(list(task.run.sites)), network)
    return group


def chances(model, rows):
    scores = model.scores(rows.features)
    return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("learner", ["linear", "spline"])
def test_the_fit_from_exact_sums_is_the_pooled_fit(learner, classes):
    tables = [table(seed, classes) for seed in range(3)]
    group, rows = summed(learner, tables, exact_sums=True), Rows.concat([*map(as_rows, tables)])
    from_rows = Logistic(Curve.SPLINE if learner == "spline" else Curve.LINE)(rows)
    gaps = abs(chances(group.plain_model, rows) - chances(from_rows, rows))
    assert gaps.mean() < 0.01


@pytest.mark.parametrize("stages", [1, 3])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_fit_from_noisy_sums_is_nearly_as_good_and_knows_its_error(classes, stages):
    tables, new = (
        [table(seed, classes, 3_000) for seed in range(3)],
        as_rows(table(9, classes, 20_000)),
    )
    group, pooled = (
        summed("linear", tables, stages),
        Logistic()(Rows.concat([*map(as_rows, tables)])),
    )
    error = group.plain_model.failures(new).mean()
    assert error < pooled.failures(new).mean() + (0.02 if classes == 2 else 0.05)
    assert group.error == pytest.approx(error, abs=0.02)


def test_later_stages_add_to_what_the_earlier_ones_taught():
    def spread(stages):
        tables = [table(seed, 2, 600 * stages) for seed in range(3)]
        return np.add(*summed("linear", tables, stages)._fit.optimum.covariances)[0, 0, 0]

    assert spread(3) < spread(1) / 1.5


def test_held_out_counts_are_not_flattered_by_a_fit_that_follows_its_rows():
    rng = np.random.default_rng(0)
    tables = [
        frame(size, seed, noise=0).with_columns(
            **{f"x{i}": pl.Series(rng.normal(size=size)) for i in range(60)}
        )
        for seed, size in enumerate([100, 100, 100, 5_000])
    ]
    group = summed("linear", tables[:3], exact_sums=True)
    on_own = group.plain_model.failures(Rows.concat([*map(as_rows, tables[:3])])).mean()
    on_new = group.plain_model.failures(as_rows(tables[3])).mean()
    assert on_own < on_new / 2
    assert 0.8 * on_new < group.error < 2 * on_new


@pytest.mark.parametrize("protection", [{}, {"exact_sums": True}])
def test_a_survey_finds_where_values_lie(protection):
    whole = frame(6_000).with_columns(
        skewed=(pl.col("dose") * 1.2).exp(), flag=(pl.col("age") > 60).cast(int) + 1, same=7
    )
    network = MemoryNetwork([table_player("a", whole, ShareLevel.SUMMARIES, **protection)])
    run = RunState(network.describe(), "run")
    totals = Totals(run, {}, {"a": range(6_000)}).within(0.1)
    layout = Layout(run.sites["a"].layout.ranges, run.sites["a"].layout.levels)
    found, true = (
        drive(surveyed(totals, layout, run.outcome), network),
        Survey.of_rows(as_rows(whole)),
    )
    for name in ("age", "skewed", "spare"):
        cuts = found.numbers[name].quantiles([0.2, 0.5, 0.8])
        shares = np.searchsorted(true.numbers[name].points, cuts) / 1_000
        assert shares == pytest.approx([0.2, 0.5, 0.8], abs=0.04)
        assert found.numbers[name].gaps == pytest.approx(true.numbers[name].gaps, abs=0.02)
    assert found.moments["flag"].has_two_values
    assert not found.numbers["same"].varies
    assert found.categories["ward"] == pytest.approx(true.categories["ward"], abs=0.02)


def test_a_category_that_is_rare_at_every_site_but_one_is_learned_from_all():
    def with_unconscious(seed, rows):
        is_rare = pl.int_range(1_500) < rows
        label = pl.when(is_rare).then(pl.lit("ill")).otherwise("label")
        ward = pl.when(is_rare).then(pl.lit("coma")).otherwise("ward")
        return frame(1_500, seed).with_columns(label=label, ward=ward)

    tables = [with_unconscious(0, 12), frame(1_500, 1), with_unconscious(2, 9)]
    model = summed("linear", tables, exact_sums=True).plain_model
    only_one = summed("linear", [*tables[:2], frame(1_500, 2)], exact_sums=True).plain_model
    new = as_rows(with_unconscious(5, 1_500))
    assert chances(model, new)[:, 0].mean() > chances(only_one, new)[:, 0].mean() + 0.01


def test_a_spline_bends_where_a_line_cannot():
    band = pl.when(pl.col("dose").abs() < 0.7).then(pl.lit("ill")).otherwise(pl.lit("well"))
    tables = {name: frame(6_000, ord(name)).with_columns(label=band) for name in "ab"}

    def certified(learner):
        players = [table_player(name, rows, ShareLevel.SUMMARIES) for name, rows in tables.items()]
        return learn(players, 0.15, learner=learner).certified

    assert (certified("linear"), certified("spline")) == (False, True)


def test_share_levels_mix_and_the_learner_suits_them():
    def run(learner, shares=tuple(ShareLevel)):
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
        run("trees", [ShareLevel.SUMMARIES, ShareLevel.COUNTS])


@pytest.mark.parametrize("exact_sums", [False, True])
def test_summaries_find_sites_that_disagree(exact_sums):
    options = {"mode": "personalized", "share": ShareLevel.SUMMARIES, "exact_sums": exact_sums}
    assert all(
        on_synthetic("conflicting", 6, 4, 0.1, seed=s, **options).certified for s in range(5)
    )


@pytest.mark.parametrize("exact_sums", [False, True])
def test_a_centralized_run_says_that_the_sites_disagree(exact_sums):
    result = on_synthetic(
        "conflicting", 6, 4, 0.1, share=ShareLevel.SUMMARIES, exact_sums=exact_sums
    )
    assert (result.certified, result.advice.personalize) == (False, True)


def test_under_noise_sites_that_agree_are_not_parted():
    sites = simulated({f"s{i}": frame(3_000, i, noise=0.1) for i in range(6)}, share="summaries")
    result = learn([site.player for site in sites.values()], None, best=True, mode="personalized")
    assert len({m.rule.weights.tobytes() for m in result.predictor.by_site.values()}) == 1


def test_a_rare_class_is_learned():
    targets = {"positive": "1", "max_miss_rate": 0.3, "max_false_alarm_rate": 0.3}
    assert on_synthetic("rare", 3, 4, None, share=ShareLevel.SUMMARIES, **targets).certified


def test_with_exact_sums_a_repeated_run_gets_the_same_model():
    players = [
        table_player(name, frame(6_000, ord(name)), ShareLevel.SUMMARIES, exact_sums=True)
        for name in "ab"
    ]

    def run(run_id, epsilon, learner):
        return conduct(settings_for(epsilon, 1, learner), MemoryNetwork(players), run_id)

    first = run("first", 0.08, "linear")
    assert all(
        run(f"run-{i}", 0.1 + i / 100, ["linear", "spline"][i % 2]).certified for i in range(2)
    )
    again = run("again", 0.08, "linear")
    assert (again.model_sha256, again.bill.train) == (first.model_sha256, first.bill.train)


@pytest.mark.parametrize("blank", [None, "NA"])
def test_a_column_may_be_empty_at_a_site(blank):
    empty = frame(4_000, 1).with_columns(
        spare=pl.lit(blank, pl.String), ward=pl.lit(blank, pl.String)
    )
    players = [
        table_player(n, t, ShareLevel.SUMMARIES) for n, t in [("a", frame(4_000)), ("b", empty)]
    ]
    assert learn(players, 0.25, learner="spline").certified


def test_a_run_says_when_no_second_class_is_offered():
    rare = frame(4_000, noise=0).with_columns(label=pl.col("dose") > 3.1)
    with pytest.raises(InputError, match="offer fewer than two classes"):
        learn([table_player("a", rare, ShareLevel.SUMMARIES)], 0.1)
