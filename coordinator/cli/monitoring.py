"""What `collab-pac monitor` and its demo do, once their options are read."""

import tempfile
from pathlib import Path

import polars as pl
from rich.text import Text

from collab_core.base.options import Given
from collab_core.cli.output import printable, say, show, warn
from collab_core.run.listener import Listener
from collab_core.simulation import hospital_year as year
from collab_core.simulation.spec import SimulationSpec, Tables
from collab_core.tables.options import ReadOptions
from coordinator.cli import actions
from coordinator.monitor import wording
from coordinator.monitor.findings import Findings, Verdict
from coordinator.monitor.nightly import PAGE_FILE, LocalSites, monitor
from coordinator.monitor.repairs import Whereabouts
from coordinator.options.connection import DEFAULT_TIMEOUT, Connection
from coordinator.options.settings import Settings
from coordinator.options.sites import Transport
from coordinator.results.summary import plain_table, stdout_console
from coordinator.study.conduct import new_run_id

_COLOURS = {Verdict.HOLDS: "green", Verdict.BREACHED: "red", Verdict.UNKNOWN: "yellow"}


def watch(
    saved: Path, sites: Connection | SimulationSpec, given: Given, whereabouts: Whereabouts
) -> int:
    read = (
        sites
        if isinstance(sites, Connection)
        else LocalSites(sites, sites.tables(warn, keeps_all=True))
    )
    findings = monitor(saved, read, given, whereabouts, Listener(warn=warn, announce=say))
    _print(findings, has_ledgers=isinstance(sites, Connection))
    show(f"Open {(saved if saved.is_dir() else saved.parent) / PAGE_FILE} for the charts.")
    return findings.exit_status


def demo(seed: int, out: Path | None) -> int:
    say(
        f"{len(year.HOSPITALS)} synthetic hospitals certify a model of kidney injury on their rows "
        f"of {year.FIRST_DAY.year}. Target: 15%."
    )
    folder, rows = out or Path("runs", new_run_id()), year.two_years(seed)
    named = {"label": "kidney_injury", "site_column": "hospital", "time_column": "date"}

    def sites_in(path: Path) -> SimulationSpec:
        reading = ReadOptions.from_options(named)
        return SimulationSpec(Tables([str(path)], named["label"], "hospital", reading), seed)

    with tempfile.TemporaryDirectory() as scratch:
        rows.filter(pl.col("date") < year.IN_USE_FROM).write_csv(past := Path(scratch, "past.csv"))
        settings = Settings(epsilon=0.15, learner="linear", seed=seed)
        if status := actions.simulate(
            sites_in(past), settings, Transport.GRPC, DEFAULT_TIMEOUT, folder
        ):
            return status
    say(
        f"\nThe model is then in use for a year. On {year.NEW_ASSAY_FROM}, {year.WITH_NEW_ASSAY} "
        "changes its assay of creatinine, and tells nobody. The monitor scores each day in turn."
    )
    rows.write_csv(table := folder / "synthetic-hospitals.csv")
    watch(folder, sites_in(table), {}, Whereabouts(named, [str(table)]))
    return 0  # the alarm is what it is there to show


def _print(findings: Findings, *, has_ledgers: bool) -> None:
    console, table = stdout_console(), plain_table()
    table.add_column("site", overflow="fold")
    for heading in ("status", "rows scored", "breached on", "inputs that alarm"):
        table.add_column(heading, justify="right" if heading == "rows scored" else "left")
    for site in findings.sites:
        inputs = printable(", ".join(alarm.column for alarm in site.inputs))
        cells = f"{site.rows:,}", site.breached_on or "-", Text(inputs or "-")
        table.add_row(Text(site.name), Text(site.verdict, _COLOURS[site.verdict]), *cells)
    console.print("", table, "")
    lines = [wording.headline(findings)]
    for site in findings.sites:
        if site.verdict is not Verdict.HOLDS or site.inputs or site.record.warnings:
            lines.append(
                f"At {site.name}: {' '.join([*wording.about(site), *site.record.warnings])}"
            )
    left = (f"Left at {s.name}: {s.record.left}." for s in findings.sites if s.record.left)
    for line in (*lines, wording.promise(findings), *(left if has_ledgers else ())):
        console.print(printable(line))
    for line in findings.repairs:
        show(line)  # unfolded, so that a command can be copied
