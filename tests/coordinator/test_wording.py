"""What a result says is true, and is said where it is read."""

from dataclasses import replace

import polars as pl

from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.policy import ShareLevel
from coordinator.report.page import render
from coordinator.results.notes import notes
from tests.statistical.people import visits
from tests.support import by_name, frame, here, learn, saved, table_player


def test_a_nodes_warnings_reach_the_result_and_the_report_without_a_cell(serve, tmp_path):
    labels = pl.when(pl.int_range(pl.len()) < 40).then(None).otherwise("label")
    table = frame(900).with_columns(label=labels)
    table = pl.concat([table, frame(200, 5).with_columns(pl.col("label").str.to_uppercase())] * 2)
    nodes = [serve("a", table, "counts", options="--exact-sums"), serve("b", frame(2_000, 1))]
    sites = " ".join(f"--node {node.address}" for node in nodes)
    here(f"collab-pac run {sites} --epsilon 0.15 --learner linear --out run", tmp_path)
    result, page = saved(tmp_path / "run"), (tmp_path / "run/report.html").read_text()
    for text in ("80 rows had no label", "exact copies of others", "letter case were merged"):
        assert text in " ".join(result["sites"][0]["warnings"])
        assert text in " ".join(result["warnings"])
        assert text in page
    assert result["sites"][1]["warnings"] == []

    done = here(f"collab-pac certify run {sites} --out bounds", tmp_path)
    assert "bounded" in done.stdout
    assert "certified" not in done.stdout
    assert "uses up every untouched row" in done.stderr
    assert (done.returncode, saved(tmp_path / "bounds")["certified"]) == (0, False)


def test_with_noise_no_warning_that_depends_on_cells_leaves():
    twice = pl.concat([frame(900)] * 2)
    for exact_sums in (True, False):
        site = table_player("a", twice, ShareLevel.COUNTS, exact_sums=exact_sums)
        page = render(learn([site, table_player("b", frame(1_000, 1))], 0.3))
        assert ("exact copies of others" in page) == exact_sums


def test_with_ids_the_claim_is_about_a_new_person(tmp_path):
    visits(900, 3, seed=0).write_csv(tmp_path / "t.csv")
    line = "simulate t.csv --site-column site --label label --epsilon 0.45 --learner linear"
    done = here(f"collab-pac {line} --transport memory --seed 1 --out run", tmp_path)
    assert "With 95% confidence" in done.stdout
    assert "one random row of a new person" in done.stdout
    assert "P00" not in (tmp_path / "run/model.json").read_text()
    assert {site["claim_about"] for site in saved(tmp_path / "run")["sites"]} == {"person"}


def test_no_assumption_hides_another():
    result = learn([table_player("a", frame(1_000))])
    (site,) = result.sites
    site = replace(site, supply=replace(site.supply, earlier_tests=1))
    result = replace(result, sites=[site], origin_unknown_at=["a"], simulated=True)
    said = " ".join(notes(result))
    for text in ("1 earlier run(s)", "No ledger there knows", "no earlier"):
        assert text in said


def test_each_site_where_guessing_would_do_is_named():
    rare = frame(6_000, 1).filter((pl.col("label") == "well") | (pl.int_range(6_000) < 200))
    result = learn([table_player("even", frame(2_000)), table_player("rare", rare)], 0.12)
    (caution,) = result.cautions
    assert "Always guessing 'well' would meet the target too" in caution
    assert ("rare (error" in caution, "even" in caution) == (True, False)


def test_no_epsilon_is_suggested_that_guessing_or_the_bounds_already_meet():
    assert learn([table_player("a", frame(600, noise=0.45))], 0.1).advice.epsilon is None
    results = [learn([table_player("a", frame(20_000, s, noise=0.12))], 0.1) for s in range(3, 8)]
    suggesting = [result for result in results if result.advice.epsilon]
    assert all(0.1 < r.advice.epsilon < r.sites[0].error_bound for r in suggesting)
    assert "certify it on others" in " ".join(notes(suggesting[0]))


def test_a_rate_from_a_handful_of_rows_is_not_shown():
    result = learn([table_player("a", frame(1_000))], 0.3)
    (site,) = result.sites
    short = replace(site, finding=replace(site.finding, seen=Confusion(20, 1)))
    assert "0.050" not in render(replace(result, sites=[short]))
    longer = replace(site, finding=replace(site.finding, seen=Confusion(40, 2)))
    assert "0.050" in render(replace(result, sites=[longer]))


def test_training_leaves_a_small_site_enough_rows_to_be_tested():
    players = [table_player("large", frame(4_000, noise=0)), table_player("small", frame(60, 1, 0))]
    small = by_name(learn(players, 0.1))["small"]
    assert (small.status, small.bill.train) == ("certified", 0)


def test_a_small_site_that_needs_its_own_model_still_trains_one():
    players = [
        table_player("large", frame(4_000, 0, 0)),
        table_player("small", frame(300, 1, 0, True)),
    ]
    assert learn(players, 0.15, mode="personalized").certified
