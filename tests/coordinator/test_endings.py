"""However a run ends, its bill and its latest model are saved, and its advice helps."""

import re

import numpy as np
import polars as pl
import pytest

from collab_core.certify.certifier import Certifier
from collab_core.protocol.labels import AskLabels
from collab_core.protocol.policy import ShareLevel
from collab_core.run.state import RunState
from coordinator.results.notes import notes
from coordinator.study import conduct
from tests.support import frame, here, learn, saved, simulated, table_player

_FAULT = conduct._fault  # tests have it replaced


def players(tables, **options):
    return [site.player for site in simulated(tables, **options).values()]


def two_sites(size, **options):
    return {name: frame(size, seed, **options) for seed, name in enumerate("ab")}


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (ZeroDivisionError, 1)])
def test_a_run_that_is_cut_short_saves_its_bill_and_its_latest_model(
    error, status, tmp_path, monkeypatch
):
    def fail(*_):
        raise error

    monkeypatch.setattr(conduct, "_fault", _FAULT)
    monkeypatch.setattr(Certifier, "certify_together", fail)
    frame(2_000).write_csv(tmp_path / "a.csv")
    options = "--label label --epsilon 0.2 --learner linear --transport memory --seed 1"
    done = here(f"collab-pac simulate a.csv {options} --out run", tmp_path)
    result = saved(tmp_path / "run")
    assert (done.returncode, result["certified"]) == (status, False)
    assert result["samples"]["total"] > 0
    predicted = here("collab-pac predict run a.csv", tmp_path)
    assert (np.array(predicted.stdout.split()[1:]) == frame(2_000)["label"].to_numpy()).mean() > 0.8
    assert "not certified" in predicted.stderr


@pytest.mark.slow
def test_very_many_categories_still_give_a_model():
    rng = np.random.default_rng(0)
    columns = {
        f"c{i}": np.char.add("v", rng.integers(256, size=1_200).astype(str)) for i in range(90)
    }
    table = pl.DataFrame(columns | {"label": rng.choice(["a", "b"], 1_200)})
    result = learn([table_player("a", table)], None, best=True)
    assert (result.failure, result.predictor is None) == (None, False)


@pytest.mark.parametrize(
    "options", [{"subgroup": ["age:150,160"]}, {"budget": 400}, {"budget": 800}], ids=str
)
def test_an_empty_group_or_a_small_budget_under_noise(options):
    result = learn(players(two_sites(1_500), share="summaries", min_batch=100), 0.3, **options)
    assert (result.failure, result.bill.total > 0) == (None, True)


def test_with_few_queries_best_keeps_trees_and_says_what_it_left_out():
    x = np.random.default_rng(0).normal(size=(2, 1_000)).round(2)
    table = pl.DataFrame({"x": x[0], "y": x[1], "label": np.where(x[0] * x[1] > 0, "ill", "well")})
    site = table_player("a", table, ShareLevel.TREES, exact_sums=True, max_queries=300)
    result = learn([site], None, learner=None, best=True)
    assert result.settings.learner == "trees"
    assert any("too few to try linear, spline" in note for note in notes(result))


def advice_of(result):
    assert not result.certified
    return " ".join(notes(result))


def test_the_epsilon_that_is_advised_certifies():
    advice = advice_of(learn(players(two_sites(6_000, noise=0.15)), 0.12))
    epsilon = float(re.search(r"--epsilon (\S+) is likely", advice)[1])
    assert learn(players(two_sites(6_000, noise=0.15), seed=1), epsilon, seed=1).certified


def test_a_higher_budget_certifies_where_that_is_advised():
    assert "Raise --budget" in advice_of(learn(players(two_sites(4_000)), 0.08, budget=200))
    assert learn(players(two_sites(4_000)), 0.08, budget=8_000).certified


def test_a_model_for_each_site_certifies_where_that_is_advised():
    tables = {"a": frame(3_000), "b": frame(3_000, 1, flip=True)}
    assert "Try --mode personalized" in advice_of(learn(players(tables), 0.15))
    assert learn(players(tables), 0.15, mode="personalized").certified


def test_the_rows_that_are_advised_certify():
    result = learn(players({"a": frame(4_000), "b": frame(40, 1)}), 0.1)
    needed = int(
        re.search(r"b has 40 and needs about ([\d,]*\d)", advice_of(result))[1].replace(",", "")
    )
    assert learn(players({"a": frame(4_000), "b": frame(needed, 1)}), 0.1).certified


def test_a_higher_cap_certifies_where_that_is_advised():
    def run(cap):
        return learn([table_player("a", frame(4_000), max_released=cap)], 0.07)

    assert "--max-released" in advice_of(run(20))
    assert run(2_000).certified


def test_less_noise_certifies_where_that_is_advised():
    def run(dp_epsilon):
        return learn(players(two_sites(2_000), share="summaries", dp_epsilon=dp_epsilon), 0.15)

    assert "a higher --dp-epsilon" in advice_of(run(0.1))
    assert run(8).certified


@pytest.mark.parametrize("share", ["rows", "summaries"])
@pytest.mark.parametrize("epsilon", [0.1, 0.3])
def test_the_forecast_of_labels_is_given_and_is_not_far_too_high(share, epsilon, monkeypatch):
    request, asked = RunState.request, []

    def noting(run, site, span, query):
        if isinstance(query, AskLabels):
            asked.append(query)
        return request(run, site, span, query)

    monkeypatch.setattr(RunState, "request", noting)
    result = learn(players({"a": frame(8_000)}, share=share, label_on_demand=True), epsilon)
    totals = np.cumsum([query.doubted + query.following for query in asked])
    assert asked[0].to_come > 0
    assert max(totals + [query.to_come for query in asked]) < 2 * result.labels.total
