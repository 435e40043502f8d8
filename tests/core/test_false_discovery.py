"""A target on the false-discovery rate, 1 - PPV, wherever a miss rate works."""

import numpy as np
import polars as pl
import pytest

import collab_pac
from collab_core.learners.logistic import linear
from collab_core.models.model import Model
from collab_core.outcomes.metrics import FALSE_DISCOVERY_RATE, MISS_RATE
from collab_core.protocol.policy import ShareLevel
from collab_core.simulation.truth import measured_rates
from coordinator.results.notes import notes
from tests.support import as_rows, frame, here, learn, on_synthetic, saved, table_player

TARGETS = {"positive": "1", "max_false_discovery_rate": 0.3, "max_miss_rate": 0.3}
FLAGS = "--max-false-discovery-rate 0.25 --max-miss-rate 0.3"


def test_it_is_the_share_of_called_rows_that_are_of_any_other_class():
    table = frame(400, noise=0.2).with_columns(
        label=pl.when(pl.col("dose") > 0.8).then(pl.lit("worse")).otherwise("label")
    )
    rows = as_rows(table)
    model = linear.fit_linear(rows)
    called = np.array(model.predict(rows.features).texts()) == "ill"
    expected = (table["label"].to_numpy()[called] != "ill").mean()
    assert 0 < expected == pytest.approx(measured_rates(rows, model, "ill")[FALSE_DISCOVERY_RATE])


@pytest.mark.parametrize("share", [ShareLevel.ROWS, ShareLevel.SUMMARIES])
@pytest.mark.parametrize("mode", ["centralized", "personalized"])
def test_it_is_certified_and_true_at_3_percent_prevalence(share, mode):
    result = on_synthetic("rare", 3, 4, None, share=share, mode=mode, **TARGETS)
    assert result.certified
    for site in result.sites:
        for metric in (FALSE_DISCOVERY_RATE, MISS_RATE):
            assert site.true_rates[metric] <= site.bound(metric) <= 0.3


def test_a_model_that_never_says_positive_is_not_certified(monkeypatch):
    monkeypatch.setattr(linear, "fit_linear", lambda *_: Model.constant("well"))
    players = [table_player(name, frame(4_000, seed)) for seed, name in enumerate("ab")]
    result = learn(players, None, positive="ill", max_false_discovery_rate=0.5)
    for site in result.sites:
        assert (site.status, site.bound(FALSE_DISCOVERY_RATE)) == ("not_certified", 1)
    assert "no rows called positive at a, b" in " ".join(notes(result))


def test_the_commands_certify_it_and_bound_it_only_when_asked(serve, tmp_path):
    node = serve("a", frame(6_000))
    (tmp_path / "study.toml").write_text(
        'positive = "ill"\nmax_false_discovery_rate = 0.25\nmax_miss_rate = 0.3\n'
        f'learner = "linear"\n[sites.a]\naddress = "{node.address}"'
    )
    for out, line in [
        ("run", "run --study study.toml"),
        ("again", f"certify run --node {node.address} --positive ill {FLAGS}"),
    ]:
        done = here(f"collab-pac {line} --out {out}", tmp_path)
        (site,) = saved(tmp_path / out)["sites"]
        target = site["targets"][-1]
        assert (done.returncode, target["kind"]) == (0, "false_discovery_rate")
        assert (target["bound"], target["observed"]) == (0.25, pytest.approx(1 - site["ppv"]))
        for text in (done.stdout, (tmp_path / out / "report.html").read_text()):
            assert all(word in text for word in ("PPV", "false-discovery rate at most 25%"))
    line = f"collab-pac certify run --node {node.address} --budget 300"
    assert "PPV" in here(f"{line} --out its-own", tmp_path).stdout
    assert "PPV" not in here(f"{line} --positive well --out bounds", tmp_path).stdout
    assert len(saved(tmp_path / "bounds")["claims"]) == 3


def test_plan_and_compare_take_it(tmp_path):
    expected = "--expected-false-discovery-rate 0.1 --prevalence 0.09"
    plan = here(f"collab-pac plan --players 3 {FLAGS} {expected}", tmp_path).stdout
    assert "at least 12 rows called positive a site, at 10.0% of all" in plan
    sites = "--synthetic shifted --players 2 --dimension 3 --positive 1"
    here(f"collab-pac compare {sites} {FLAGS} --seeds 1 --jobs 1 --out sweep", tmp_path)
    row = pl.read_csv(tmp_path / "sweep/sites.csv").row(0, named=True)
    assert row["checked_false_discovery_rate"] < row["false_discovery_rate_bound"] == 0.25


def test_python_takes_it():
    table, options = frame(3_000), TARGETS | {"positive": "ill", "learner": "linear"}
    result = collab_pac.simulate({"a": table}, label="label", seed=1, **options)
    assert result.sites["false_discovery_rate_bound"].to_list() == [0.3]
    estimator = collab_pac.CollabClassifier(random_state=1, **options)
    assert estimator.fit(table.drop("label"), table["label"]).certified_
