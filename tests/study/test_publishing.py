"""Going alone, leaving sites out, planning a risk model, and the report that a board signs."""

import re

import polars as pl
import pytest

from collab_core.stats.risk_model_size import rows_needed
from coordinator.report.flow import flow_of
from coordinator.report.page import render
from coordinator.results.notes import notes
from coordinator.study.simulate import checked
from tests.statistical.coefficients import sites_of, study, table
from tests.support import here


def opposite(count=4, size=1_500):
    return {f"s{i}": table(size, i, strength=2 * (-1) ** i) for i in range(count)}


@pytest.mark.parametrize("learner", ["linear", "trees"])
def test_sites_with_opposite_rules_lose_nothing_to_going_alone(learner):
    result = study(sites_of(opposite()), mode="personalized", learner=learner)
    assert min(s.validation.joint.auc - s.validation.own.auc for s in result.sites) > -0.01


def test_a_site_whose_slopes_differ_keeps_its_own_linear_model():
    tables = {f"s{i}": table(2_000, i) for i in range(5)}
    tables["s0"] = tables["s0"].with_columns(smokes=1 - pl.col("smokes"), dose=pl.col("dose") / 3)
    models = study(sites_of(tables), mode="personalized").predictor.by_site

    def slope(site):
        return models[site].rule.weights[1, models[site].encoder.names.index(("smokes", ""))]

    assert slope("s0") < -0.3 < 0.1 < slope("s1")


def test_one_model_that_loses_to_going_alone_names_the_other_mode():
    said = " ".join(notes(study(sites_of(opposite()))))
    assert re.search("At 4 of 4 sites.*--mode personalized", said)
    alike = {f"s{i}": table(400, i) for i in range(6)}
    assert "personalized" not in " ".join(notes(study(sites_of(alike))))


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_a_site_that_is_left_out_had_no_part_in_the_model_that_it_judges(share):
    tables = {f"s{i}": table(2_000, i, strength=2) for i in range(4)}
    tables["odd"] = table(30_000 if share == "rows" else 12_000, 9, strength=-2)
    result = study(sites_of(tables, share=share), leave_site_out=True)
    found = {site["name"]: site["validation"] for site in result.as_json()["sites"]}
    assert found["odd"]["auc"] > 0.75  # its own rows outweigh all the others
    assert found["odd"]["left_out_auc"] < 0.25
    assert result.as_json()["validation"]["left_out_rows"] == result.bill.train
    assert "Will it travel?" in render(result)
    if share == "summaries":  # every fit was paid for, within the run's quarter
        assert all(0.75 <= site.usage.privacy.share_left < 0.77 for site in result.sites)


@pytest.mark.parametrize(("kind", "figure"), [("number", "mae"), ("event", "c_index")])
def test_alike_sites_do_as_well_when_they_are_left_out(kind, figure):
    tables = {f"s{i}": table(1_000, i, kind) for i in range(3)}
    horizon = 150 if kind == "event" else None
    result = study(sites_of(tables, kind=kind), leave_site_out=True, horizon=horizon)
    pooled = result.as_json()["validation"]
    assert pooled[f"left_out_{figure}"] == pytest.approx(pooled[figure], rel=0.08)


def test_the_sizes_are_those_of_rileys_example():
    # The paper rounds its R-squared to 0.05, and so has 5,249 and 1,770.
    needs = sorted(rows_needed(0.05, 30, None).values())
    assert needs == pytest.approx([73, 544, 1_770, 5_249], rel=0.02)
    # Their later paper gives an R-squared of 0.21 for this rate and AUC.
    needs = rows_needed(0.77, 10, 0.81)
    assert needs["coefficients that shrink by at most 10%"] == pytest.approx(376, rel=0.04)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--site-rows 9000 --players 8", "Worth starting:"),
        ("--site-rows 9000,9000 --dp-epsilon 0.5", "Not worth starting under this noise"),
        ("--site-rows 300,200 --epsilon 0.2", "even without noise"),
        ("--site-rows 4,000", "none within a number"),
    ],
)
def test_a_plan_says_whether_a_study_is_worth_starting(tmp_path, options, said):
    done = here(f"collab-pac plan --inputs 10 --prevalence 0.1 {options}", tmp_path)
    assert said in done.stdout + done.stderr


def test_every_row_is_in_one_step_of_the_flow():
    rows = table(1_000, 1).with_columns(label=pl.when(pl.int_range(1_000) >= 45).then("label"))
    sites = sites_of({"a": rows}, holdout=0.2)
    flow = {step: its for step, (its,) in flow_of(checked(study(sites), sites, 0))}
    assert (flow.pop("rows"), sum(flow.values()), flow["excluded: no label"]) == (1_000, 1_000, 45)


def test_the_report_opens_with_what_it_is_about_and_keeps_the_command(tmp_path):
    table(800, 1).rename({"label": "died"}).write_csv(tmp_path / "a.csv")
    line = "collab-pac simulate a.csv --label died --best --penalty 0 --transport memory --out r"
    assert here([*line.split(), "--title", "Deaths <b>"], tmp_path).returncode == 0
    page = (tmp_path / "r/report.html").read_text()
    order = [
        "<h1>Deaths &lt;b&gt;",
        "Whether &#39;died&#39; is",
        "flow of rows",
        line,
        "TRIPOD+AI",
        "Sign-off",
    ]
    assert (places := [page.index(text) for text in order]) == sorted(places)
