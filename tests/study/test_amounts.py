"""Numbers and times to an event, from their tables to their predictions, tests and exports."""

import csv
import io
import json
import shlex

import numpy as np
import polars as pl
import pytest
from sklearn.utils.estimator_checks import check_estimator

import collab_pac
from collab_core.base.errors import InputError
from collab_pac import CollabRegressor
from tests.study.amounts import BEST_ERROR, HORIZON, events, numbers, risk_of
from tests.study.hospital import START, Sites, audit_of, until, watched
from tests.support import here, saved

pytestmark = pytest.mark.filterwarnings("ignore")
NUMBER, EVENT = {"outcome": "number"}, {"follow_up": "time", "horizon": HORIZON}
LEVELS = {
    "rows": {},
    "noise": {"share": "summaries"},
    "exact trees": {"share": "trees", "exact_sums": True, "learner": "trees"},
    "noisy trees": {"share": "trees", "learner": "trees"},
}


def three(make, size=3_000, **changes):
    return {name: make(size, seed, **changes) for seed, name in enumerate("abc")}


def simulate(tables, **options):
    return collab_pac.simulate(tables, label="label", **{"learner": "linear", "seed": 1} | options)


@pytest.mark.parametrize("level", LEVELS)
def test_intervals_cover_at_every_site_and_are_narrower_where_the_model_is_surer(level):
    result, new = (
        simulate(three(numbers), coverage=0.9, **NUMBER, **LEVELS[level]),
        numbers(9_000, 9),
    )
    lower, upper = result.model.predict_interval(new).T
    truth, is_wild = new["label"].to_numpy(), (new["ward"] == "west").to_numpy()
    assert result.certified
    assert 0.9 <= np.mean((lower <= truth) & (truth <= upper)) < 0.96
    assert (upper - lower)[is_wild].mean() > 1.4 * (upper - lower)[~is_wild].mean()
    estimates, error = result.to_dict()["validation"], abs(result.model.predict(new) - truth).mean()
    assert error < 1.15 * BEST_ERROR
    assert estimates["mae"] == pytest.approx(error, rel=0.15)
    off = 0.25 if "nois" in level else 0.15  # noise moves this figure by about a tenth
    assert estimates["mean_width"] == pytest.approx((upper - lower).mean(), rel=off)


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_outliers_and_the_labels_unit_change_little(share):
    def error(scale, shift, outliers):
        def changed(table):
            is_odd = pl.int_range(len(table)) < outliers
            label = pl.when(is_odd).then(1e7).otherwise("label")
            return table.with_columns(label=label * scale + shift)

        tables = {name: changed(table) for name, table in three(numbers).items()}
        model, new = simulate(tables, best=True, share=share, **NUMBER).model, numbers(3_000, 9)
        return abs((model.predict(new) - shift) / scale - new["label"].to_numpy()).mean()

    assert max(error(1e-6, 0, 0), error(1e5, -1e9, 0), error(1, 0, 8)) < 1.1 * BEST_ERROR


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_a_tolerance_is_certified_for_sites_that_differ(share):
    tables = {name: numbers(4_000, seed, shift=30 * seed) for seed, name in enumerate("abc")}
    given = {"tolerance": 9, "epsilon": 0.15, "share": share, **NUMBER}
    assert not simulate(tables, **given).certified
    result, new = simulate(tables, mode="personalized", **given), numbers(5_000, 9, shift=60)
    assert result.certified
    assert "off by more than 9" in repr(result)
    assert np.mean(abs(result.model.predict(new, site="c") - new["label"].to_numpy()) > 9) < 0.15


@pytest.mark.parametrize("level", LEVELS)
def test_the_censored_do_not_bias_a_risk(level):
    tables = three(events, 4_000, censored=0.4)
    result, new = simulate(tables, best=True, **EVENT, **LEVELS[level]), events(9_000, 9)
    risks, found = result.model.predict_proba(new)[:, 1], result.to_dict()["validation"]
    assert found["censored"] > 0.33
    assert risks.mean() == pytest.approx(risk_of(new).mean(), abs=0.02)
    assert abs(risks - risk_of(new)).mean() < 0.05
    assert found["mean_predicted"] == pytest.approx(found["observed_rate"], abs=0.04)
    assert found["c_index"] == pytest.approx(0.8, abs=0.04)


def test_censoring_is_named_as_the_cause_with_a_horizon_that_does():
    result = simulate(three(events, censored=0.3), epsilon=0.25, **EVENT)
    assert not result.certified
    horizon = float(repr(result).split("With --horizon ")[1].split(",")[0])
    assert "Censoring is the cause" in repr(result)
    assert "Competing risks are not modelled" in repr(result)
    again = simulate(three(events, censored=0.3), best=True, follow_up="time", horizon=horizon)
    assert again.sites["error_bound"].max() < 0.25


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_rates_by_class_hold_for_an_event(share):
    limits = {"max_miss_rate": 0.33, "max_false_alarm_rate": 0.33}
    result = simulate(three(events, 8_000, censored=0.02), share=share, **limits, **EVENT)
    assert (result.certified, result.to_dict()["positive"]) == (True, "1")
    assert "time" not in result.model._predictor.columns


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (numbers(300), {"epsilon": 0.1}, "add --outcome number"),
        (numbers(300), {"epsilon": 0.1, **NUMBER}, "off by more than --tolerance"),
        (numbers(300), {"coverage": 0.9, "epsilon": 0.1, **NUMBER}, "cannot go with --coverage"),
        (numbers(300), {"best": True, "positive": "1", **NUMBER}, "--positive needs"),
        (numbers(300), {"best": True, "learner": "box", **NUMBER}, "are for classes"),
        (numbers(300).with_columns(label=pl.lit("high")), {"best": True, **NUMBER}, "no number"),
        (events(300), {"coverage": 0.9}, "--coverage needs"),
        (events(300), {"best": True, "horizon": 9}, "needs tables that are read with a --follow"),
        (events(300), {"best": True, "follow_up": "time"}, "give --horizon"),
        (events(300), {"best": True, **EVENT, "horizon": 9_000}, "follow-up reaches only"),
        (events(300), {"best": True, **EVENT, **NUMBER}, "cannot be a number too"),
        (events(300).with_columns(pl.col("time") - 1), {"best": True, **EVENT}, "be negative"),
        (events(300).with_columns(pl.col("time").shift()), {"best": True, **EVENT}, "has no time"),
        (events(300).with_columns(pl.col("label") + 1), {"best": True, **EVENT}, "Set --positive"),
        (events(300).with_columns(label=pl.int_range(300) % 3), {"best": True, **EVENT}, "Compet"),
    ],
)
def test_what_makes_no_sense_is_refused_with_its_cause(table, options, cause):
    with pytest.raises(InputError, match=cause):
        simulate({"a": table}, **options)


@pytest.mark.parametrize("learner", ["spline", "trees"])
@pytest.mark.parametrize(
    ("make", "options", "columns"),
    [
        (numbers, {"best": True, **NUMBER}, ["prediction"]),
        (numbers, {"coverage": 0.8, **NUMBER}, ["prediction", "lower", "upper"]),
        (events, {"best": True, **EVENT}, ["prediction", "probability_0", "probability_1"]),
    ],
)
def test_a_saved_model_predicts_and_exports(tmp_path, make, options, columns, learner):
    result = simulate(three(make, 500), learner=learner, mode="personalized", **options)
    result.save(tmp_path / "m")
    (new := make(20, 9)).write_csv(tmp_path / "new.csv")
    flag = "--probabilities" * (make is events)
    done = here(f"collab-pac predict m new.csv --site b {flag}", tmp_path)
    header, *lines = csv.reader(io.StringIO(done.stdout))
    assert header == columns
    assert [float(line[0]) for line in lines] == pytest.approx(
        result.model.predict(new, site="b").astype(float)
    )
    for form in ("sql", "onnx"):  # which checks it against `predict`
        done = here(f"collab-pac export m --site b --format {form} --out {form}", tmp_path)
        assert done.returncode == 0, done.stderr
    plot = "Curves by group of risk" if make is events else "Observed against predicted"
    assert plot in (tmp_path / "m/report.html").read_text()


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_intervals_that_no_longer_cover_are_refused_and_recalibrated(tmp_path, share):
    with Sites(tmp_path, share, outcome="number") as sites:
        sites.export("a", numbers(6_000))
        model = sites.run(epsilon=None, coverage=0.9)
        sites.append("a", numbers(6_000, 1, shift=8))
        assert not sites.certify(model, epsilon=None, coverage=0.9).certified
        repaired = sites.certify(model, epsilon=None, coverage=0.9, recalibrate=True)
    assert (model.certified, repaired.certified) == (True, True)
    assert abs(repaired.profile.figures["bias"]) < 1.5


def test_a_draft_of_a_number_is_signed_off_at_any_tolerance(tmp_path):
    with Sites(tmp_path, "summaries", outcome="number") as sites:
        sites.export("a", numbers(6_000))
        draft = sites.run(epsilon=None, draft=True)
        assert sites.certify(draft, tolerance=10).certified
        assert not sites.certify(draft, tolerance=1).certified
        with pytest.raises(InputError, match="--coverage does not suit"):
            sites.certify(draft, epsilon=None, coverage=0.9)


def test_an_events_risk_is_recalibrated_at_a_site_with_more_of_them(tmp_path):
    model, new = simulate(three(events), best=True, **EVENT).model, events(9_000, 9, factor=2)
    given = {"follow_up": "time", "unseen": True, "recalibrate": True, "share": "counts"}
    moved = collab_pac.certify(model, table={"d": new}, **given).model
    assert moved.predict_proba(new)[:, 1].mean() == pytest.approx(risk_of(new, 2).mean(), abs=0.03)
    with pytest.raises(InputError, match="read as classes"):
        collab_pac.certify(model, table={"d": new}, unseen=True)


def dated(table, last_day):
    """Thirty people a day, who are followed until the export."""
    entry = pl.int_range(len(table)) // 30
    is_cut = pl.col("time") > last_day - entry
    table = table.with_columns(day=START + np.arange(len(table)) // 30, entry=entry)
    table = table.with_columns(
        pl.col("time").clip(upper_bound=last_day - entry), label=pl.col("label") * ~is_cut
    )
    return table.filter(pl.col("entry") <= last_day).drop("entry")


def test_people_who_cannot_have_reached_the_horizon_neither_test_nor_alarm(tmp_path):
    people, given = events(30 * 700, censored=0.02), {"follow_up": "time", "time_column": "day"}
    result = simulate({"a": dated(people, 400)}, epsilon=0.3, horizon=HORIZON, **given)
    assert result.certified
    assert result.to_dict()["period"]["test"][1] == str(START + 400 - HORIZON)
    result.save(tmp_path / "m")
    (site,) = collab_pac.monitor(tmp_path / "m", table={"a": dated(people, 600)}, **given)["sites"]
    assert (site["status"], site["rows"]) == ("holds", 30 * 200)


@pytest.mark.slow
def test_on_nodes_a_number_is_watched_and_repaired(serve, tmp_path):
    node = serve("a", first := numbers(6_000), share="summaries", options="--outcome number")
    at = f"--node {node.address}"
    assert here(f"collab-pac run {at} --coverage 0.9 --out m", tmp_path).returncode == 0
    pl.concat([first, numbers(8_000, 1, shift=9)]).write_csv(tmp_path / "a.csv")
    until(lambda: audit_of(tmp_path)["left"]["rows"] == 14_000)
    done = here(f"collab-pac monitor m {at}", tmp_path)
    assert (done.returncode, watched(tmp_path / "m")["a"]["status"]) == (6, "breached")
    repair = next(line for line in done.stdout.splitlines() if line.startswith("  collab"))
    assert here(shlex.split(repair), tmp_path).returncode == 0
    assert saved(tmp_path / "m-2")["coverage"] == 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "reading", "target"),
    [
        (numbers, "--outcome number", "--tolerance 12 --epsilon 0.2"),
        (events, "--follow-up time", f"--horizon {HORIZON} --epsilon 0.45"),
    ],
)
def test_people_type_amounts_into_worklists(serve, tmp_path, make, reading, target):
    table = make(2_000).with_row_index("id")
    typed = [name for name in ("label", "time") if name in table.columns]
    few = table.with_columns(pl.when(pl.col("id") < 60).then(name) for name in typed)
    node = serve("a", few, options=f"{reading} --id-column id --worklist lists")
    line = f"collab-pac run --node {node.address} {target} --learner linear --timeout 2 --out m"
    while (done := here(line, tmp_path)).returncode == 5:
        for path in (tmp_path / "lists").glob("batch*"):
            asked = pl.read_csv(path)
            assert asked.columns == ["id", *typed]
            table.select(asked.columns).filter(pl.col("id").is_in(asked["id"].to_list())).write_csv(
                path
            )
        line = "collab-pac run --resume m --timeout 2"
    assert done.returncode == 0, done.stderr
    assert 0 < json.loads((tmp_path / "m/result.json").read_text())["labels"]["total"] < 1_500


@pytest.mark.slow
def test_the_regressor_passes_scikit_learns_checks():
    regressor = CollabRegressor(best=True, learner="linear", min_batch=1, random_state=1)
    assert sum(check["status"] == "passed" for check in check_estimator(regressor)) > 40
