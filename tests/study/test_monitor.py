"""Watching a model: on ledgers and on tables, with late labels, noise and sites that are down."""

import json
import shlex

import polars as pl
import pytest

import collab_pac
from collab_core.base.errors import InputError
from collab_core.protocol.watch import Watched
from coordinator.monitor.nightly import findings_of, visit_all
from coordinator.monitor.page import render
from coordinator.monitor.record import Record, Terms
from coordinator.monitor.visit import Errand
from tests.study.hospital import Sites, audit_of, day, rows, undated, watched
from tests.support import here, saved

PAST = range(150)


class Monitor:
    def __init__(self, sites, result, **options):
        self.sites, self.predictor, aims = sites, result.predictor, result.origin.aims
        self.record = Record(Terms(result.model_sha256, aims, 0.05, 365))
        options = {"spend": 0.25, "label_wait": 30, "unseen": False} | options
        self.errand = Errand(result.predictor, result.origin, aims.positive, **options)

    def night(self):
        assert not visit_all(self.record, self.errand, self.sites.network)
        self.findings = findings_of(self.record, self.predictor)
        return self.findings.sites[0]


@pytest.fixture(params=["rows", "summaries"])
def dated(request, tmp_path):
    with Sites(tmp_path, request.param, time_column="day") as sites:
        sites.export("a", rows(PAST))
        sites.result = sites.run()
        assert sites.result.certified
        yield sites


def without_labels(table):
    return table.with_columns(label=pl.lit(None, pl.String))


def test_it_holds_and_then_is_breached_on_a_day_that_stays(dated):
    monitor = Monitor(dated, dated.result)
    assert (monitor.night().verdict, monitor.night().rows) == ("unknown", 0)
    dated.append("a", rows(range(150, 190)))
    assert (monitor.night().verdict, monitor.night().rows) == ("holds", 960)
    dated.append("a", rows(range(190, 240), noise=0.4))
    site = monitor.night()
    assert (site.verdict, monitor.findings.exit_status) == ("breached", 6)
    assert day(187) <= site.began <= day(193) < site.breached_on < day(225)
    dated.append("a", rows(range(240, 400)))
    assert monitor.night().breached_on == site.breached_on
    assert f"alarm, {site.breached_on}" in render(monitor.findings)


def test_each_row_pays_once_and_the_reserve_is_skipped(dated):
    monitor, reserve = Monitor(dated, dated.result), dated.stock().reserve
    for first in range(150, 180, 10):
        dated.append("a", rows(range(first, first + 10)))
        monitor.night()
    ledger = dated.players["a"].adopted.ledger
    asked, again = ledger.changes, Monitor(dated, dated.result)  # as if its record were lost
    monitor.night(), again.night()
    assert (ledger.changes, again.record) == (asked, monitor.record)
    assert dated.stock().reserve == reserve + 180
    if budget := dated.players["a"]._budget:
        roll = dated.players["a"].adopted.stream.roll
        left = budget.left(len(roll))[roll.cohorts > 0] / dated.players["a"].description.privacy.rho
        assert sorted(set(left.round(2))) == [0.75, 1]


def test_a_day_waits_for_its_labels_but_not_for_ever(dated):
    monitor, month = Monitor(dated, dated.result), rows(range(150, 170))
    # The mistakes are found first, which must not look like a breach.
    is_wrong = (pl.col("x") > 0) != (pl.col("label") == "1")
    dated.append("a", month.with_columns(label=pl.when(is_wrong).then("label")))
    site = monitor.night()
    assert (site.verdict, site.rows, site.record.waiting) == ("unknown", 0, 480)
    nearly_all = month.with_columns(label=pl.when(pl.int_range(600) >= 20).then("label"))
    dated.export("a", pl.concat([rows(PAST), nearly_all]))
    assert monitor.night().rows == 0
    dated.append("a", rows(range(170, 185)))
    assert 810 < monitor.night().rows < 840
    assert not dated.players["a"].description.traits.caveats.keys() - {"no_label"}


@pytest.mark.parametrize(
    ("change", "column", "words"),
    [
        (pl.lit(None, pl.Float64).alias("other"), "other", "has gone missing"),
        (pl.col("other") * 18, "other", "outside its range"),
        (pl.col("ward") + "ern", "ward", "a value that the model lacks"),
    ],
)
def test_inputs_alarm_with_no_label_and_a_short_fault_does_not(dated, change, column, words):
    monitor = Monitor(dated, dated.result)
    dated.append(
        "a",
        without_labels(
            pl.concat([rows(range(150, 160)), rows(range(160, 162)).with_columns(change)])
        ),
    )
    assert not monitor.night().inputs
    dated.append("a", without_labels(rows(range(162, 172)).with_columns(change)))
    (alarm,) = monitor.night().inputs
    assert (alarm.column, words in alarm.text, monitor.findings.exit_status) == (column, True, 6)
    dated.append("a", without_labels(rows(range(172, 215))))
    assert not monitor.night().inputs


@pytest.mark.parametrize("share", ["rows", "counts"])
def test_without_a_time_column_one_large_cohort_can_show_a_breach(tmp_path, share):
    with Sites(tmp_path / "first") as first, Sites(tmp_path, share) as sites:
        first.export("a", undated(3_000))
        sites.export("a", undated(1_500, 1))
        by_class = {"positive": "1", "max_miss_rate": 0.2, "epsilon": 0.3, "unseen": True}
        monitor = Monitor(sites, sites.certify(first.run(), **by_class))
        sites.append("a", undated(1_500, 2))
        assert monitor.night().verdict == "holds"
        sites.append("a", undated(3_000, 3, shift=-0.8))
        assert [its.verdict for its in monitor.night().targets] == ["holds", "breached"]


def test_small_days_are_joined_and_a_mistyped_year_stops_nothing(tmp_path):
    with Sites(tmp_path, time_column="day") as sites:
        sites.export("a", rows(PAST))
        monitor = Monitor(sites, sites.run())
        sites.append("a", pl.concat([rows(range(150, 200), 3), rows([60_000], 3)]))
        monitor.night()
        sites.append("a", rows(range(200, 250), 3))
        units = [counted.unit for counted in monitor.night().record.counted[Watched.LABELS]]
    assert all(unit.rows >= 10 for unit in units)
    assert day(240) < units[-1].last < day(250)


@pytest.fixture
def on_tables(tmp_path):
    def write(last, **later):
        past = (rows(PAST, seed=i).with_columns(site=pl.lit(s)) for i, s in enumerate("ab"))
        since = (
            rows(range(150, 300), seed=i, **later if s == "b" else {})[
                : 30 * (last - 150)
            ].with_columns(site=pl.lit(s))
            for i, s in enumerate("ab" if last > 150 else "")
        )
        pl.concat([*past, *since]).write_csv(tmp_path / "t.csv")

    write(150)
    line = "t.csv --site-column site --time-column day"
    here(
        f"collab-pac simulate {line} --label label --epsilon 0.15 --learner linear --seed 1 "
        "--transport memory --out m",
        tmp_path,
    )
    return write, f"collab-pac monitor m {line}"


def test_on_tables_nightly_runs_equal_one_and_the_advice_works(on_tables, tmp_path):
    write, line = on_tables
    for last in (160, 160, 175, 230):
        write(last, shift=1.0)
        done = here(line, tmp_path)
    nightly = watched(tmp_path / "m")
    assert (done.returncode, nightly["a"]["status"], nightly["b"]["rows"]) == (6, "holds", 2_400)
    (tmp_path / "m/monitor.json").unlink()
    here(line, tmp_path)
    assert watched(tmp_path / "m")["b"]["breached_on"] == nightly["b"]["breached_on"]

    commands = [
        shlex.split(line) for line in done.stdout.splitlines() if line.startswith("  collab")
    ]
    assert [here(command, tmp_path).returncode for command in commands] == [0, 0]
    for folder in ("m-2", "m-3"):
        assert (
            saved(tmp_path / folder)["replaces"]["model_sha256"]
            == saved(tmp_path / "m")["model_sha256"]
        )


def test_tables_without_dates_need_a_declaration_and_count_once(on_tables, tmp_path):
    undated(900, 4, noise=0.16).write_csv(tmp_path / "a.csv")
    refused = here("collab-pac monitor m a.csv", tmp_path)
    assert (refused.returncode, "add --unseen" in refused.stderr) == (2, True)
    for _ in range(2):
        assert here("collab-pac monitor m a.csv --unseen", tmp_path).returncode == 0
    assert watched(tmp_path / "m")["a"]["rows"] == 900


def test_a_column_that_is_gone_alarms_and_names_stay_text(on_tables, tmp_path):
    table = without_labels(rows(range(150, 155))).drop("x")
    found = collab_pac.monitor(tmp_path / "m", table={"<b>a": table}, time_column="day")
    assert found["sites"][0]["inputs"] == ["x"]
    assert "<b>a" not in (tmp_path / "m/monitor.html").read_text()


def test_its_terms_cannot_change_and_damage_is_told(on_tables, tmp_path):
    _, line = on_tables
    assert here(line, tmp_path).returncode == 0
    assert "would void its alarms" in here(f"{line} --epsilon 0.3", tmp_path).stderr
    stored = json.loads((path := tmp_path / "m/monitor.json").read_text())
    stored["record"]["terms"]["delta"] = 0.5
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match="damaged, or was edited"):
        collab_pac.monitor(tmp_path / "m", table={"a": rows(PAST)}, time_column="day")


@pytest.mark.slow
def test_a_site_that_is_down_loses_nothing_and_the_repair_is_signed_off(serve, tmp_path):
    options = {"share": "summaries", "options": "--time-column day"}
    tables = {name: rows(PAST, 60, ord(name)) for name in "ab"}
    nodes = {name: serve(name, table, **options) for name, table in tables.items()}
    at = "".join(f" --node {node.address}" for node in nodes.values())
    assert here(f"collab-pac run{at} --epsilon 0.15 --out m", tmp_path).returncode == 0
    assert here(f"collab-pac monitor m{at}", tmp_path).returncode == 0
    nodes["b"].kill()
    for name, table in tables.items():
        later = rows(range(150, 450), 60, ord(name), shift=1.0 * (name == "b"))
        pl.concat([table, later]).write_csv(tmp_path / f"{name}.csv")

    assert here(f"collab-pac monitor m{at} --timeout 8", tmp_path).returncode == 4
    sites = watched(tmp_path / "m")
    assert [(site["status"], site["rows"]) for site in sites.values()] == [
        ("holds", 14_400),
        ("unknown", 0),
    ]
    serve("b", listen=nodes["b"].address, **options)
    done = here(f"collab-pac monitor m{at}", tmp_path)
    assert (done.returncode, watched(tmp_path / "m")["b"]["rows"]) == (6, 14_400)
    assert watched(tmp_path / "m")["a"]["samples"] == audit_of(tmp_path)["runs"][-1]["samples"]

    commands = [
        shlex.split(line) for line in done.stdout.splitlines() if line.startswith("  collab")
    ]
    assert [here(command, tmp_path).returncode for command in commands] == [0, 0, 0]
    for folder in ("m-2", "m-3-signed"):
        result = saved(tmp_path / folder)
        assert (result["certified"], result["replaces"]["run_id"]) == (
            True,
            saved(tmp_path / "m")["run_id"],
        )
        assert all(site["earlier_runs"] == 0 for site in result["sites"])


@pytest.mark.slow
def test_a_site_that_was_never_reached_is_not_said_to_count_in_cohorts(serve, tmp_path):
    nodes = [serve(name, rows(PAST, 60, ord(name)), options="--time-column day") for name in "ab"]
    at = "".join(f" --node {node.address}" for node in nodes)
    assert here(f"collab-pac run{at} --epsilon 0.15 --out m", tmp_path).returncode == 0
    nodes[1].kill()
    said = " ".join(here(f"collab-pac monitor m{at} --timeout 5", tmp_path).stdout.split())
    assert "days is at most" in said


def test_the_demo_finds_the_new_assay(tmp_path):
    assert here("collab-pac demo monitor --seed 3 --out demo", tmp_path).returncode == 0
    breached = {name: site["breached_on"] for name, site in watched(tmp_path / "demo").items()}
    assert "2025-07-01" < breached.pop("south") < "2025-09-01"
    assert set(breached.values()) == {None}


def test_labels_that_were_late_at_the_certificate_raise_no_alarm(tmp_path):
    table = rows(range(200), 100, noise=0.06)
    is_mistake = (pl.col("x") > 0) != (pl.col("label") == "1")
    is_late = is_mistake & (pl.int_range(len(table)) >= 17_000)
    with Sites(tmp_path, time_column="day") as sites:
        sites.export("a", table.with_columns(label=pl.when(~is_late).then("label")))
        monitor = Monitor(sites, sites.run())
        sites.export("a", table)
        assert (monitor.night().breached_on, monitor.night().rows) == (None, 0)


def test_a_written_off_export_hides_no_drift(tmp_path):
    with Sites(tmp_path, time_column="day") as sites:
        sites.export("a", rows(PAST))
        model = sites.run()
        sites.append("a", rows(range(150, 190)))
        monitor = Monitor(sites, model)
        assert monitor.night().verdict == "holds"
        is_corrected = pl.int_range(pl.len()).is_between(4_600, 4_605)
        corrected = sites.tables["a"].with_columns(pl.col("other") + is_corrected)
        sites.export("a", pl.concat([corrected, rows(range(190, 290), noise=0.45)]))
        assert monitor.night().verdict == "unknown"
        sites.append("a", rows(range(290, 320)))
        assert sites.certify(model).origin.test_days.to_json() == [day(290), day(319)]
