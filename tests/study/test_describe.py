"""`describe`, and the analyst's choice of inputs."""

import csv

import numpy as np
import polars as pl
import pytest

import collab_pac
from collab_core.base.errors import InputError
from collab_core.protocol.sample import Sample
from collab_core.run.listener import SILENT
from coordinator.describe.figures import Line, Measure
from coordinator.describe.table_one import table_one
from coordinator.network.driver import MemoryNetwork
from coordinator.options.describing import DescribeOptions
from tests.study.hospital import Sites
from tests.study.hospital import rows as rows_by_day
from tests.support import frame, here, learn, saved, simulated, table_player


def described(players, **options):
    settings, network = DescribeOptions(**options).settings(), MemoryNetwork(players)
    return table_one(settings, network, f"look-{len(options)}", SILENT, has_ledgers=True)


def test_tables_are_described_exactly_and_another_unit_is_named(tmp_path):
    tables = {name: frame(503 + 100 * i, i) for i, name in enumerate(["a", "b", "=c<i>"])}
    tables["a"] = tables["a"].with_columns(dose=pl.col("dose").replace(tables["a"]["dose"][0], 1e9))
    tables["b"] = tables["b"].with_columns(age=pl.col("age") * 12)
    whole = pl.concat(its.with_columns(site=pl.lit(name)) for name, its in tables.items())
    whole.write_csv(tmp_path / "t.csv")
    done = here("collab-pac describe t.csv --label label --site-column site --out look", tmp_path)
    assert done.returncode == 0, done.stderr
    lines = list(csv.reader((tmp_path / "look/describe.csv").read_text().splitlines()))
    assert lines[0] == ["site", "column", "level", "statistic", "value", "noise_sd"]
    assert {line[5] for line in lines[1:]} == {"0"}
    found = {tuple(line[:4]): float(line[4]) for line in lines[1:]}
    for name, rows in {"a": tables["a"], "'=c<i>": tables["=c<i>"], "all": whole}.items():
        expected = {
            ("", "", "rows"): len(rows),
            ("label", "ill", "share"): (rows["label"] == "ill").mean(),
            ("ward", "west", "share"): (rows["ward"] == "west").mean(),
            ("spare", "", "missing_share"): rows["spare"].is_null().mean(),
        }
        for column in ("age", "dose", "spare"):
            expected |= {
                (column, "", "mean"): rows[column].mean(),
                (column, "", "sd"): rows[column].std(),
            }
        assert {key: found[name, *key] for key in expected} == pytest.approx(
            expected, rel=1e-4, abs=1e-6
        )
    assert "At b, 'age' averages" in done.stdout
    assert done.stdout.count("another unit") == 1
    assert "<i>" not in (tmp_path / "look/describe.html").read_text()


def test_the_noise_that_is_shown_is_the_noise_that_there_is():
    rows, errors = frame(2_000), {Line("age", its): [] for its in (Measure.MEAN, Measure.SD)}
    errors[Line("ward", Measure.SHARE, "east")] = []
    exact = described([table_player("a", rows)]).by_site["a"]
    settings = DescribeOptions().settings()
    for seed in range(60):
        (site,) = simulated({"a": rows}, seed, share="summaries").values()
        noisy = table_one(settings, MemoryNetwork([site.player]), "look", SILENT, has_ledgers=False)
        for line, its in errors.items():
            its.append(noisy.by_site["a"][line])
    for line, figures in errors.items():
        values, noises = np.transpose(figures)
        assert values.std() == pytest.approx(noises.mean(), rel=0.3)
        assert values.mean() == pytest.approx(exact[line].value, rel=0.08)


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_a_look_takes_only_rows_that_training_may_however_often_it_is_made(tmp_path, share):
    with Sites(tmp_path, share) as sites:
        player = sites.export("a", frame(2_000))
        first, second = described([player]).usage["a"], described([player], title="x").usage["a"]
    assert (first.bill.train, first.bill.test, first.bill.released) == (800, 0, 0)
    assert (second.stock.untouched, second.stock.reserve) == (800, 400)
    assert share == "rows" or 0.94 < first.privacy.share_left < 0.96


def test_a_look_leaves_the_test_period_of_an_event_study_alone(tmp_path):
    dated = rows_by_day(range(300), 10).with_columns(time=pl.int_range(3_000) % 200)
    with Sites(tmp_path, time_column="day", follow_up="time") as sites:
        player = sites.export("a", dated)
        with pytest.raises(InputError, match="--horizon"):
            described([player])
        described([player], horizon=100)
        assert learn([player], None, best=True, horizon=100).bill.test > 400


def test_a_site_that_shares_only_counts_is_asked_nothing():
    players = [site.player for site in simulated({"a": frame(300)}, share="counts").values()]
    with pytest.raises(InputError, match="only counts"):
        described(players)
    found = described([*players, table_player("b", frame(300))])
    assert (list(found.read), found.usage["a"].bill.total) == (["b"], 0)


def test_python_describes_a_number():
    rows = frame(400).with_columns(label=pl.col("dose") * 3 + pl.col("age"))
    found = collab_pac.describe(table={"a": rows}, label="label", outcome="number", drop=["ward"])
    (mean,) = found.filter(site="all", column="label", statistic="mean")["value"]
    assert mean == pytest.approx(rows["label"].mean())
    assert "ward" not in found["column"]


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_columns_that_were_not_chosen_do_not_leave(share):
    players, sent = (
        [site.player for site in simulated({"a": frame(3_000)}, share=share).values()],
        set(),
    )
    answer = players[0].answer

    def watched(request, caller=""):
        reply = answer(request, caller)
        if query := getattr(request, "query", None):
            sent.update(reply.features.kinds() if isinstance(query, Sample) else ())
            sent.update(name for model in query.models() for name in model.columns)
        return reply

    players[0].answer = watched
    assert learn(players, 0.3, columns=["AGE, dose", "spare"], drop=["spare"]).certified
    assert sent == {"age", "dose"}


def test_a_node_sends_only_the_chosen_columns_and_a_misspelt_one_costs_no_row(serve, tmp_path):
    run = f"collab-pac run --node {serve('a', frame(2_000)).address} --best --learner linear"
    refused = here(f"{run} --drop dosis", tmp_path)
    assert (refused.returncode, "Did you mean 'dose'?" in refused.stderr) == (2, True)
    assert here(f"{run} --columns dose,ward --out chosen", tmp_path).returncode == 0
    (site,) = saved(tmp_path / "chosen")["sites"]
    assert site["rows"] == 1_600
    terms = pl.read_csv(tmp_path / "chosen/coefficients.csv")["term"].to_list()
    assert terms == ["(intercept)", "dose", "ward=north", "ward=west"]
