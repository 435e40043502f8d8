"""A certificate that is true must also mean what its reader takes it to mean."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import collab_pac
from collab_core.models.model import Model
from collab_core.outcomes.metrics import ERROR, MISS_RATE
from collab_core.protocol.policy import ShareLevel
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Mode
from coordinator.predict.predictor import Predictor
from coordinator.results.notes import notes
from coordinator.results.verdict import verdict
from coordinator.study.conduct import conduct
from coordinator.study.folder import open_model
from coordinator.study.preparation import Overrides
from tests.support import (
    PERSONALIZED,
    by_name,
    frame,
    here,
    learn,
    saved,
    simulated,
    table_player,
    threshold_model,
)

PER_CLASS = {"epsilon": None, "positive": "ill", "max_miss_rate": 0.4, "max_false_alarm_rate": 0.4}


def rare(size, seed, strength=1.0, offset=-3.3):
    """About one row in twenty is a case, and at the usual strength hardly any is a likely one."""
    rng = np.random.default_rng(seed)
    marker, age = rng.uniform(-1.7, 1.7, size).round(3), rng.integers(20, 90, size)
    is_ill = rng.logistic(size=size) < strength * marker + offset
    return pl.DataFrame({"marker": marker, "age": age, "label": np.where(is_ill, "ill", "well")})


def players(tables, seed=0, **options):
    return [
        site.player
        for site in simulated(dict(zip("abc", tables, strict=False)), seed, **options).values()
    ]


def certify(predictor, sites, **options):
    overrides = Overrides(under_test=predictor)
    settings = overrides.settings_to_certify(options | {"unseen": True})
    return conduct(settings, MemoryNetwork(sites), "again", overrides=overrides)


@pytest.mark.parametrize("options", [{}, {"best": True}, {"mode": PERSONALIZED}])
@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_a_model_that_always_says_no_is_not_certified(share, options):
    result = learn(players([rare(5_000, i) for i in range(3)], share=share), 0.1, **options)
    assert {site.status for site in result.sites} == {"not_certified"}
    assert (result.exit_status, result.predictor.certified_at) == (3, ())
    assert max(site.error_bound for site in result.sites) <= 0.1
    assert any("one answer" in note and "--max-miss-rate" in note for note in notes(result))


@pytest.mark.parametrize("share", ["rows", "counts"])
def test_nor_when_it_is_saved_and_tested_again(share):
    constant = Predictor(Mode.CENTRALIZED, {"any": Model.constant("well")})
    result = certify(constant, players([rare(3_000, 0)], share=share), epsilon=0.1)
    assert (result.status, result.withheld.one_answer["a"].label) == ("not_certified", "well")


def test_nor_when_no_query_is_left_to_look():
    constant = Predictor(Mode.CENTRALIZED, {"any": Model.constant("well")})
    result = certify(
        constant,
        [table_player("a", rare(3_000, 0), ShareLevel.COUNTS, max_queries=1)],
        epsilon=0.15,
    )
    assert (result.status, result.sites[0].error_bound < 0.15) == ("not_certified", True)
    assert any("no rows or queries were left" in note for note in notes(result))


@pytest.mark.parametrize("share", ["rows", "counts"])
def test_a_model_that_finds_a_rare_class_is_certified_where_guessing_would_be(share):
    tables = [rare(4_000, seed, strength=40, offset=-61) for seed in range(2)]
    model = learn(players(tables[:1]), None, best=True).predictor
    assert certify(model, players(tables[1:], share=share), epsilon=0.1).certified


def test_a_model_carries_its_targets_to_a_test_that_names_none():
    model = learn(players([rare(9_000, 0, strength=2, offset=-4)]), **PER_CLASS).predictor
    model = Predictor._from_json(model.to_json().encode())
    tables = [rare(9_000, 1, strength=2, offset=-4), rare(9_000, 2, strength=-1)]
    result = certify(model, players(tables))
    assert (result.status, result.certified, result.exit_status) == ("bounded", False, 0)
    assert "miss rate at most 40%" in verdict(result)
    assert "do not show that this is met at b." in verdict(result)
    met = [
        {its["kind"]: its["met"] for its in site["targets"]} for site in result.as_json()["sites"]
    ]
    assert [(its["error"], its["miss_rate"]) for its in met] == [(None, True), (None, False)]


@pytest.mark.parametrize("options", [{}, {"epsilon": 0.4}])
def test_recalibration_keeps_a_models_targets(options):
    model = learn(players([rare(9_000, 0, strength=2, offset=-4)]), **PER_CLASS).predictor
    result = certify(model, players([rare(12_000, 1, 2, -4)]), recalibrate=True, **options)
    assert result.sites[0].bound(MISS_RATE) <= 0.4
    assert set(model.aims.targets) <= set(result.predictor.aims.targets)


@pytest.mark.parametrize("seed", range(4))
def test_recalibration_under_noise_follows_a_sharp_model_that_has_drifted_far(seed):
    drifted = threshold_model(0.8)
    drifted = replace(drifted, rule=drifted.rule * (25 / abs(drifted.rule.bias).max()))
    x = np.random.default_rng(seed).uniform(-1, 1, 6_000)
    table = pl.DataFrame({"x": x, "label": (x > 0).astype(int)})
    site = simulated({"a": table}, share="summaries")["a"]
    predictor = Predictor(Mode.CENTRALIZED, {"a": drifted})
    result = certify(predictor, [site.player], epsilon=0.1, recalibrate=True, seed=seed)
    assert result.certified


def test_an_older_model_takes_its_targets_from_its_result(tmp_path):
    collab_pac.simulate({"a": frame(2_000)}, label="label", learner="linear", **PER_CLASS).save(
        tmp_path / "r"
    )
    model, _ = open_model(tmp_path / "r")
    older = Predictor(model.mode, model.by_site, readings=model.readings).to_json()
    (tmp_path / "r/model.json").write_text(older)
    assert (json.loads(older)["format"], open_model(tmp_path / "r")[0].aims) == (3, model.aims)


def test_a_run_that_only_bounds_says_bounded_everywhere(tmp_path):
    frame(1_000).write_csv(tmp_path / "a.csv")
    line = "collab-pac simulate a.csv --label label --best --learner linear --transport memory"
    done = here(f"{line} --out run", tmp_path)
    result, page = saved(tmp_path / "run"), (tmp_path / "run/report.html").read_text()
    assert (done.returncode, result["status"], result["certified"]) == (0, "bounded", False)
    assert [site["status"] for site in result["sites"]] == ["bounded"]
    assert ("bounded" in done.stdout, "certified" in done.stdout) == (True, False)
    assert ("Bounded at 1 of 1" in page, "Certified" in page) == (True, False)
    assert here("collab-pac run --resume run", tmp_path).returncode == 0
    own = collab_pac.simulate({"a": frame(1_000)}, label="label", best=True, learner="linear")
    assert (own.status, own.certified, list(own.sites["status"])) == ("bounded", False, ["bounded"])


def with_gaps(table, every, *, flipped=False):
    has_gap = pl.int_range(pl.len()) % every == 0
    label = pl.col("label").replace({"ill": "well", "well": "ill"}) if flipped else pl.col("label")
    # The label of such a row follows no rule, or the usual one.
    coin = pl.when(pl.int_range(pl.len()) // every % 2 == 0).then(label).otherwise(pl.col("label"))
    return table.with_columns(
        ward=pl.when(~has_gap).then("ward"), label=pl.when(has_gap).then(coin).otherwise("label")
    )


@pytest.mark.parametrize("share", ["rows", "summaries"])
@pytest.mark.parametrize("seed", range(3))
def test_two_percent_in_no_named_subgroup_cannot_fail_under_a_certificate(share, seed):
    tables = [with_gaps(frame(8_000, seed), 50, flipped=True), frame(8_000, 9)]
    result = learn(
        players(tables, seed, share=share), 0.25, seed, subgroup=["ward:east,north,west"]
    )
    assert by_name(result)["a"].status != "certified"


def test_a_site_without_such_rows_goes_without_while_another_tests_them():
    result = learn(players([with_gaps(frame(6_000), 8), frame(6_000, 1)]), 0.3, subgroup=["ward"])
    rest = ERROR.within("ward missing or other")
    assert (result.certified, [site.bound(rest) for site in result.sites]) == (True, [0.3, None])
    assert "Unclaimed are the rows in 'ward missing or other' at b" in verdict(result)
    assert [site["unclaimed_subgroups"] for site in result.as_json()["sites"]] == [
        [],
        [rest.subgroup],
    ]


def test_a_site_that_cannot_show_them_to_be_few_is_not_certified():
    result = learn(players([frame(4_000)]), 0.4, budget=330, subgroup=["age:50"])
    assert (result.status, list(result.withheld.other_rows)) == (
        "not_certified",
        [("a", "age missing")],
    )
    assert learn(players([frame(300)]), 0.4, subgroup=["age:50"]).certified  # all of it is seen


def test_a_subgroup_that_holds_most_of_a_site_is_never_called_too_small():
    table = frame(150, noise=0).with_columns(
        ward=pl.when(pl.int_range(150) % 10 > 0).then(pl.lit("east")).otherwise(pl.lit("west"))
    )
    result = learn(players([table]), 0.03, subgroup=["ward:east,west"])
    assert list(result.advice.small_subgroups) == [("a", "ward = west")]
