"""The end of a run on stdout: a table by site, what is guaranteed, and what to do next."""

import sys
from collections.abc import Iterator
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from collab_core.cli.output import printable
from collab_core.outcomes.metrics import ERROR, Tally
from coordinator.results import coefficients, course, estimates, numerals
from coordinator.results.notes import notes
from coordinator.results.result import FEWEST_SHOWN, RunResult, Status
from coordinator.results.verdict import validation, verdict

_NO_EDGE = 1_000  # the width of a file, which need not be folded
_ESTIMATES = {
    "auc": "estimated\nAUC",
    "own_auc": "AUC\nalone",
    "left_out_auc": "AUC if\nleft out",
    "mae": "mean abs.\nerror",
    "own_mae": "that error\nalone",
    "left_out_mae": "that error\nif left out",
    "mean_width": "mean\nwidth",
    "c_index": "estimated\nC-index",
    "own_c_index": "C-index\nalone",
    "left_out_c_index": "C-index\nif left out",
    "brier": "Brier\nscore",
    "observed_rate": "observed\nrate",
    "mean_predicted": "mean\nrisk",
    "calibration_slope": "calibration\nslope",
}
_Column = tuple[str, list[str], str]  # a heading, a cell for each site, and a total
plain_table = partial(Table, box=box.SIMPLE, show_edge=False, pad_edge=False, collapse_padding=True)


def stdout_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not sys.stdout.isatty():
        console.width = _NO_EDGE
    return console


def print_summary(result: RunResult, alone: RunResult | None = None) -> None:
    """`alone` is the same task with each site learning by itself, to compare costs with."""
    console = stdout_console()
    rates, costs = list(_rates(result)), list(_costs(result, alone))
    per_class = result.settings.positive is not None
    tables = [_table(result, rates if per_class else rates + costs, with_status=True)]
    tables += [_table(result, costs)] * per_class
    if result.subgroups and not result.settings.draft:
        tables.append(_subgroup_table(result))
    if estimated := list(_estimates(result)):
        tables.append(_table(result, estimated))
    for table in tables:
        unfolded = console.measure(table, options=console.options.update(width=_NO_EDGE))
        if unfolded.maximum > console.width:
            table.padding = (0, 0, 0, 0)
        console.print("", table)
    console.print()
    for paragraph in (verdict(result), *validation(result), *notes(result)):
        console.print(printable(paragraph))
    if result.coefficients:
        is_wanted = result.settings.best or result.settings.needs_linear_model
        method = coefficients.method(result) if is_wanted else ()
        console.print(printable(" ".join([coefficients.meaning(result), *method])))
    if alone:
        console.print(_comparison(result, alone))
    for line in course.what_is_left(result):
        console.print(printable(line))


def _table(result: RunResult, columns: list[_Column], *, with_status: bool = False) -> Table:
    totals = any(total for _, _, total in columns)
    table = plain_table(show_footer=totals)
    table.add_column("site", "all", overflow="fold")
    if with_status:
        table.add_column("status", no_wrap=True)
    for heading, _, total in columns:
        table.add_column(heading, total, justify="right", no_wrap=True)
    for i, site in enumerate(result.sites):
        status = Text(site.status, "green" if site.status.is_success else "red")
        leading = [Text(site.name), status] if with_status else [Text(site.name)]
        table.add_row(*leading, *(cells[i] for _, cells, _ in columns))
    return table


def _rates(result: RunResult) -> Iterator[_Column]:
    """A class's rate is shown as its complement, which clinicians know better."""
    sites = result.sites
    for metric in result.metrics:
        name, flipped = metric.complement or metric.words, bool(metric.complement)
        shown = numerals.complement if flipped else numerals.rate
        how = "estimated" if result.settings.draft else "observed"
        if result.settings.draft and all(site.shown_rate(metric) is None for site in sites):
            continue  # a draft may estimate only its targets' rates
        yield f"{how}\n{name}", [shown(site.shown_rate(metric)) for site in sites], ""
        if metric in result.limits and not result.settings.draft:
            bounds = [numerals.bound(site.bound(metric), from_below=flipped) for site in sites]
            yield "at\nleast" if flipped else "bound", bounds, ""
        short = f"{name[:4]}." if len(name) > len("error") else name
        if any(site.true_rates for site in sites):
            yield f"true\n{short}", [shown(site.true_rates.get(metric)) for site in sites], ""
        if any(site.holdout_rates for site in sites):
            yield f"holdout\n{short}", [shown(site.holdout_rates.get(metric)) for site in sites], ""


def _subgroup_table(result: RunResult) -> Table:
    """A row a group, since a row for each at each site would not fit. result.json has them all."""
    table = plain_table()
    table.add_column("subgroup", overflow="fold")
    headings = ["holds at\nsites" if result.settings.targets else "bounded\nat sites", "test\nrows"]
    for metric in result.limits:
        headings += [f"observed\n{metric.words}", "worst\nbound"]
    for heading in headings:
        table.add_column(heading, justify="right")
    for group in result.subgroups:
        sites = result.claiming(group)
        holds = sum(result.holds_in(site, group) for site in sites)
        rows = sum(site.tally(ERROR.within(group)).rows for site in sites)
        cells = [f"{holds} of {len(sites)}", f"{rows:,}"]
        for metric in (metric.within(group) for metric in result.limits):
            seen = sum((site.tally(metric) for site in sites), Tally())
            worst = max(site.bound(metric) or 1.0 for site in sites)
            cells += [
                numerals.rate(seen.rate if seen.rows >= FEWEST_SHOWN else None),
                numerals.bound(worst),
            ]
        table.add_row(Text(printable(group)), *cells)
    return table


def _estimates(result: RunResult) -> Iterator[_Column]:
    sites = [estimates.site_json(site.validation) | site.left_out_figures for site in result.sites]
    together = estimates.pooled_json(result.validation, result.profile) | result.left_out
    for key, heading in _ESTIMATES.items():
        if any(site[key] is not None for site in sites):
            shown = numerals.amount if key.endswith(("mae", "width")) else numerals.rate
            yield heading, [shown(site[key]) for site in sites], shown(together.get(key))


def _costs(result: RunResult, alone: RunResult | None) -> Iterator[_Column]:
    bills = [site.bill.as_dict() for site in result.sites]
    for name in ("train", "test", "released", "total"):
        yield name, [f"{bill[name]:,}" for bill in bills], f"{result.bill.as_dict()[name]:,}"
    if result.labels:
        asked = [f"{site.labels.asked:,}" if site.labels else "-" for site in result.sites]
        yield "labels\nasked", asked, f"{result.labels.total:,}"
    if alone:
        yield "total\nalone", [f"{s.bill.total:,}" for s in alone.sites], f"{alone.bill.total:,}"


def _comparison(result: RunResult, alone: RunResult) -> str:
    passed = sum(site.status is Status.CERTIFIED for site in alone.sites)
    return (
        f"Together the sites spent {result.bill.total:,} samples. Alone they spent "
        f"{alone.bill.total:,}, {alone.bill.total / result.bill.total:.1f} times as many, and "
        f"{passed} of {len(alone.sites)} were certified."
    )
