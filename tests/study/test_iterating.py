"""Drafts, reruns, the reserve and the sign-off."""

import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

import collab_pac
from collab_core.base.errors import InputError, RefusalError
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.scope import Scope, Use
from collab_core.protocol.usage import Select
from coordinator.report.page import render
from tests.study.hospital import Sites, audit_of, undated, until
from tests.support import here, saved


def test_three_runs_on_real_nodes_and_then_a_sign_off_that_is_true(serve, tmp_path):
    tables = {name: undated(2_000, ord(name)) for name in "ab"}
    nodes = [serve(name, table, "summaries") for name, table in tables.items()]
    at = "".join(f" --node {node.address}" for node in nodes) + " --epsilon 0.15"
    assert (
        "1,600 untouched rows, and 400 in reserve"
        in here(f"collab-pac preflight{at}", tmp_path).stdout
    )

    for options in (
        "--best --out first",
        "--draft --learner spline --out second",
        "--draft --out third",
    ):
        done = here(f"collab-pac run{at} {options}", tmp_path)
        assert done.returncode == 0, done.stderr
        assert (
            "Left at b: 0 untouched rows, and 400 in reserve; each row"
            in done.stdout.splitlines()[-2]
        )
    draft = saved(tmp_path / "third")
    assert (draft["status"], draft["certified"], draft["claims"]) == ("draft", False, [])
    assert all(s["error_bound"] is None and s["observed_error"] < 0.15 for s in draft["sites"])

    refused = here(f"collab-pac run{at}", tmp_path)
    assert (refused.returncode, "0 at a, 0 at b. Add --draft" in refused.stderr) == (2, True)
    assert here(f"collab-pac certify third{at} --out signed", tmp_path).returncode == 0
    result = saved(tmp_path / "signed")
    assert (result["certified"], result["freshness"]) == (True, "counted")
    assert (result["earlier_tests"], result["delta_over_all_runs"]) == (1, 0.1)
    kept = undated(20_000, 9)
    assert (
        collab_pac.load(tmp_path / "signed").predict(kept) != kept["label"].to_numpy()
    ).mean() < 0.15
    assert audit_of(tmp_path)["left"]["reserve"] == 400 - result["sites"][0]["samples"]["total"]

    def ledger():
        with closing(sqlite3.connect(tmp_path / "a-state/ledger.sqlite")) as database:
            return set(database.iterdump())

    before = ledger()
    pl.concat([tables["a"], undated(100, 5)]).write_csv(tmp_path / "a.csv")
    until(lambda: audit_of(tmp_path)["left"]["rows"] == 2_100)
    after = ledger()
    assert all(
        line.startswith(('INSERT INTO "seal"', 'INSERT INTO "known"')) for line in before - after
    )
    assert sum(map(len, after - before)) < 2 * 100 * 48 + 1_000  # in hex, for 48 bytes a row
    assert audit_of(tmp_path)["left"]["untouched"] == 80


@pytest.mark.parametrize("share", ["rows", "summaries"])
@pytest.mark.parametrize("options", [{}, {"best": True}, {"mode": "personalized"}], ids=str)
def test_further_drafts_use_up_few_rows(tmp_path, share, options):
    with Sites(tmp_path, share) as sites:
        for name in "ab":
            sites.export(name, undated(4_000, ord(name)))
        first = sites.run(draft=True, **options)
        left = sites.stock().testable
        assert (first.spends, left >= 600) == ((), True)
        for _ in range(2):
            again = sites.run(draft=True, **options)
        assert (sites.stock().testable >= 0.9 * left, sites.stock().reserve) == (True, 800)
        assert "nothing is certified" in render(again)
        assert sites.run(**options).certified


def test_a_rerun_trains_on_touched_rows_and_tests_on_others(tmp_path):
    with Sites(tmp_path) as sites:
        player = sites.export("a", undated(4_000))
        first, second = sites.run(), sites.run()
        assert (second.certified, second.sites[0].usage.earlier_runs) == (True, 0)
        assert player.adopted.ledger.lifetime.total == first.bill.total + second.bill.test


def test_the_node_itself_keeps_its_reserve_from_training(tmp_path):
    with Sites(tmp_path) as sites:
        player = sites.export("a", undated(1_000))
        for use, rows in ((Use.RUN, 810), (Use.DRAFT, 810), (Use.SIGN_OFF, 10)):
            stream = player.answer(Select("r", Scope(use))).stream_id
            with pytest.raises(RefusalError):
                player.answer(Request("r", stream, range(rows), Sample()))
        assert sites.stock().reserve == 200


def test_a_test_has_each_cohorts_share_though_the_old_one_is_half_used(tmp_path):
    with Sites(tmp_path, reserve=0) as sites:
        player = sites.export("a", undated(6_000))
        player.answer(Request("old", player.description.stream_id, range(3_000), Sample()))
        player = sites.append("a", undated(2_000, 1, shift=100))
        site = player.description
        rows = player.answer(
            Request("r", site.stream_id, range(site.spare, site.capacity), Sample())
        )
        is_new = rows.features.as_numbers(["x"])[:, 0] > 50
    assert len(is_new) == pytest.approx(4_000, rel=0.05)
    # Of all the untouched rows, two in five are new.
    assert [half.mean() for half in np.array_split(is_new, 2)] == pytest.approx(
        [0.25] * 2, abs=0.04
    )


def test_old_rows_cannot_hide_a_drift(tmp_path):
    with Sites(tmp_path) as sites:
        sites.export("a", undated(10_000))
        model = sites.run()
        sites.append("a", undated(600, 1, noise=0.35))
        assert sites.certify(model, since="all").certified
        latest = sites.certify(model)
    assert not latest.certified
    assert "600 at a, since" in render(latest)


def test_a_run_turns_to_a_new_cohort_when_the_old_one_is_used_up(tmp_path):
    with Sites(tmp_path, "summaries") as sites:
        sites.export("a", undated(2_000))
        sites.run(best=True, spend=1)
        with pytest.raises(InputError, match="used up"):
            sites.run()
        sites.append("a", undated(4_000, 1))
        result = sites.run()
    assert (result.certified, result.sites[0].supply.claimed) == (True, 4_000)


@pytest.mark.parametrize("share", ["rows", "summaries"])
@pytest.mark.parametrize("ids", [{}, {"id_column": "id"}], ids=["by cells", "by id"])
def test_late_and_corrected_labels_are_ordinary(tmp_path, share, ids):
    table = undated(3_000).with_columns(**({"id": pl.int_range(3_000)} if ids else {}))
    place, label = pl.int_range(3_000), pl.col("label")
    with Sites(tmp_path, share, **ids) as sites:
        sites.export("a", table.with_columns(label=pl.when(place < 2_000).then(label)))
        model, before = sites.run(), sites.stock()
        player = sites.export(
            "a", table.with_columns(label=pl.when(place < 60).then(pl.lit("1")).otherwise(label))
        )
        assert (
            "1,000 have got their labels, and 0 rows that runs touched are gone"
            in player.adopted.news
        )
        assert not player.description.traits.caveats
        assert sites.stock().untouched == before.untouched + 800
        assert sites.certify(model).sites[0].supply.claimed == 3_000  # and not the late ones alone


def test_a_corrected_cell_brings_no_fresh_row(tmp_path):
    table = undated(3_000)
    with Sites(tmp_path, "summaries") as sites:
        sites.export("a", table)
        sites.run(best=True)
        corrected = table.with_columns(pl.col("other") + (pl.int_range(3_000) < 12))
        player = sites.export("a", pl.concat([corrected, undated(100, 1)]))
        assert "count as touched and spent" in player.adopted.news
        assert "--id-column" in player.adopted.news
        assert (sites.stock().untouched, player.description.privacy.spent_rows) == (0, 112)


def test_certify_works_on_local_tables(tmp_path):
    for name, seed in (("old", 0), ("new", 1)):
        both = (
            undated(1_500, seed + 10 * i).with_columns(site=pl.lit(s)) for i, s in enumerate("ab")
        )
        pl.concat(both).write_csv(tmp_path / f"{name}.csv")
    line = "collab-pac simulate old.csv --label label --site-column site --epsilon 0.15"
    here(f"{line} --transport memory --out model", tmp_path)
    line = "collab-pac certify model new.csv --site-column site --epsilon 0.15"
    assert "add --unseen" in here(line, tmp_path).stderr
    assert here(f"{line} --unseen --out test", tmp_path).returncode == 0
    assert [s["samples"]["train"] for s in saved(tmp_path / "test")["sites"]] == [0, 0]
    assert saved(tmp_path / "test")["freshness"] == "assumed"
    assert "cannot go with a table" in here(f"{line} --node 127.0.0.1:1", tmp_path).stderr
    table = {"a": undated(900, 5, noise=0.3)}
    assert not collab_pac.certify(
        tmp_path / "model", table=table, epsilon=0.15, unseen=True
    ).certified
