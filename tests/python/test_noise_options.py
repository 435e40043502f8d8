"""The options of noise mean the same on the command line, in study.toml and in Python."""

import re

import polars as pl
import pytest

import collab_pac
from collab_core.base.options import flag
from collab_core.protocol.policy import DP_DELTA
from collab_core.site.release.noise import dp_epsilon_of, rho_within
from tests.support import frame, here, saved

TABLE = frame(3_000).with_columns(site=pl.Series([*"abc"] * 1_000))
COMMON = {"share": "summaries", "epsilon": 0.3, "site_column": "site"}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def on_the_command_line(folder, **options):
    TABLE.write_csv(folder / "t.csv")
    flags = (flag(n) if v is True else f"{flag(n)} {v}" for n, v in (COMMON | options).items())
    line = f"simulate t.csv --label label --seed 1 --transport memory --out run {' '.join(flags)}"
    return here(f"collab-pac {line}", folder)


def in_python(**options):
    return collab_pac.simulate(TABLE, label="label", seed=1, **COMMON | options).to_dict()


def own_algorithm(session):
    for _ in range(2):
        session.draw(200)
        session.fit()
    session.certify()


def check_privacy(result, options):
    """Of each site in result.json."""
    spend, honest = options.get("spend", 0.25), options.get("min_honest", 2)
    budget = options.get("dp_epsilon", 8)
    assert (result["spend"], result["samples"]["released"]) == (spend, 0)
    for privacy in (site["privacy"] for site in result["sites"]):
        if options.get("exact_sums"):
            assert privacy is None
            continue
        assert (privacy["dp_epsilon"], privacy["dp_delta"]) == (budget, DP_DELTA)
        assert privacy["peers"] == 2
        assert 1 - spend <= privacy["share_left"] < 1
        assert 0 < privacy["spent"] <= dp_epsilon_of(spend * rho_within(budget, DP_DELTA), DP_DELTA)
        colluding = privacy["dp_epsilon_if_peers_collude"]
        assert colluding >= privacy["spent"] if honest > 1 else colluding == privacy["spent"]


@pytest.mark.parametrize(
    "options",
    [{}, {"exact_sums": True}, {"min_honest": 1, "spend": 0.1}, {"min_honest": 3, "dp_epsilon": 4}],
    ids=str,
)
def test_every_way_to_simulate_protects_alike(tmp_path, options):
    assert on_the_command_line(tmp_path, **options).returncode in (0, 3)
    by_command, by_call = saved(tmp_path / "run"), in_python(**options)
    assert by_call["model_sha256"] == by_command["model_sha256"]
    assert [s["privacy"] for s in by_call["sites"]] == [s["privacy"] for s in by_command["sites"]]
    estimator = collab_pac.CollabClassifier(random_state=1, **COMMON | options)
    by_estimator = estimator.fit(TABLE.drop("label"), TABLE["label"]).result_.to_dict()
    for result in (by_command, by_estimator, in_python(algorithm=own_algorithm, **options)):
        check_privacy(result, options)
        said = (
            "nothing about privacy is proved" if "exact_sums" in options else "no private release"
        )
        assert said in " ".join(result["warnings"])


def test_shared_noise_protects_less_if_the_peers_collude():
    for site in in_python(best=True, min_honest=3)["sites"]:
        assert site["privacy"]["dp_epsilon_if_peers_collude"] > 1.2 * site["privacy"]["spent"]


def test_an_algorithm_of_ones_own_cannot_spend_more_than_its_share():
    def insatiable(session):
        while session.draw(10):
            session.fit()
            session.fit()

    check_privacy(in_python(algorithm=insatiable, spend=0.1), {"spend": 0.1})


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"spend": 0}, "--spend is 0"),
        ({"spend": 1.5}, "--spend is 1.5"),
        ({"spend": 0.0001}, "too little of their privacy budget"),
        ({"min_honest": 0}, "min.honest"),
        ({"min_honest": 4}, "--min-honest is 4"),
        ({"min_honest": 2, "share": "rows"}, "cannot go with --share rows"),
        ({"exact_sums": True, "dp_epsilon": 1}, "cannot go with --exact-sums"),
        ({"algorithm": "paper"}, "--share rows or --exact-sums"),
    ],
    ids=str,
)
def test_a_bad_choice_is_refused_alike(tmp_path, options, complaint):
    with pytest.raises(collab_pac.CollabError, match=complaint):
        in_python(**options)
    done = on_the_command_line(tmp_path, **options)
    assert done.returncode == 2
    assert re.search(complaint, done.stderr)


def test_a_study_file_sets_what_a_run_spends_at_a_node(serve, tmp_path):
    node = serve("a", frame(1_500), "summaries")
    study = f'best = true\nspend = 0.1\n[sites.a]\naddress = "{node.address}"'
    (tmp_path / "study.toml").write_text(study)
    assert here("collab-pac run --study study.toml --out run", tmp_path).returncode == 0
    results = [saved(tmp_path / "run")] + [
        collab_pac.run(study=tmp_path / "study.toml", draft=True, **options).to_dict()
        for options in ({}, {"spend": 0.5})
    ]
    assert [result["spend"] for result in results] == [0.1, 0.1, 0.5]
    told = [result["sites"][0]["privacy"] for result in results]
    assert [its["share_left"] for its in told] == pytest.approx([0.9, 0.81, 0.405], abs=0.05)
    assert all((its["dp_epsilon"], its["peers"]) == (8, 0) for its in told)
    assert all(its["dp_epsilon_if_peers_collude"] == its["spent"] for its in told)
