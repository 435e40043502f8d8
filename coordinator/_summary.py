"""The end of a run on stdout: a table by site, what is guaranteed, and what to do next."""

import sys
from collections.abc import Callable, Iterator
from decimal import ROUND_CEILING, Decimal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from collab_core._errors import listing
from collab_core._modes import Mode
from coordinator._result import Result, SiteResult, Status


def stdout_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not sys.stdout.isatty():
        console.width = 1_000  # a file has no edge to fold at
    return console


def print_summary(result: Result, alone: Result | None = None) -> None:
    """`alone` is the same task with each site learning by itself, to compare costs with."""
    console = stdout_console()
    table = _table(result, alone)
    if console.measure(table, options=console.options.update(width=1_000)).maximum > console.width:
        table.padding = (0, 0, 0, 0)
    console.print("", table, "")
    for paragraph in (_guarantee(result), *_notes(result)):
        console.print(paragraph)
    if alone:
        console.print(_comparison(result, alone))


def _table(result: Result, alone: Result | None) -> Table:
    sites, bill = result.sites, result.bill
    table = Table(
        box=box.SIMPLE, show_edge=False, show_footer=True, pad_edge=False, collapse_padding=True
    )
    table.add_column("site", "all", overflow="fold")
    table.add_column("status", no_wrap=True)
    columns: list[tuple[str, str, Callable[[SiteResult], str]]] = [
        ("observed\nerror", "", lambda site: _rate(site.observed_error)),
        ("bound", "", lambda site: _bound(site.error_bound)),
    ]
    if any(site.true_error is not None for site in sites):
        columns.append(("true\nerror", "", lambda site: _rate(site.true_error)))
    if any(site.holdout_error is not None for site in sites):
        columns.append(("holdout\nerror", "", lambda site: _rate(site.holdout_error)))
    columns += [
        ("train", f"{bill.train:,}", lambda site: f"{site.bill.train:,}"),
        ("test", f"{bill.test:,}", lambda site: f"{site.bill.test:,}"),
        ("released", f"{bill.released:,}", lambda site: f"{site.bill.released:,}"),
        ("total", f"{bill.total:,}", lambda site: f"{site.bill.total:,}"),
    ]
    if alone:
        costs = {site.name: site.bill.total for site in alone.sites}
        columns.append(("total\nalone", f"{alone.bill.total:,}", lambda s: f"{costs[s.name]:,}"))
    for heading, total, _ in columns:
        table.add_column(heading, total, justify="right", no_wrap=True)
    for site in sites:
        status = Text(site.status, "green" if site.status is Status.CERTIFIED else "red")
        table.add_row(Text(site.name), status, *(cell(site) for _, _, cell in columns))
    return table


def _guarantee(result: Result) -> str:
    settings = result.settings
    if result.failure:
        return "Not certified: the run could not finish."
    confidence = f"With probability at least {_percent(1 - Decimal(str(settings.delta)))}"
    if result.by_theorem:
        confidence = f"By theorem, which assumes the paper's model, w{confidence[1:]}"
    target = f"error at most {_percent(Decimal(str(settings.epsilon)))} on new rows"
    count = len(result.sites)
    kind = "synthetic site" if result.synthetic else "site"
    if result.certified:
        if settings.mode is Mode.PERSONALIZED and count > 1:
            return f"{confidence}, each of the {count} {kind}s' models has {target} at its site."
        where = f"at each of the {count} {kind}s" if count > 1 else f"at this {kind}"
        return f"{confidence}, the model has {target} {where}."
    failed = [site.name for site in result.sites if site.status is not Status.CERTIFIED]
    return (
        f"Not certified at {len(failed)} of {count} {kind}s: {listing(failed, 20)}.\n"
        f"{confidence}, each bound above holds for that site's error on new rows."
    )


def _notes(result: Result) -> Iterator[str]:
    advice = result.advice
    if small := [s for s in result.sites if s.status is Status.TOO_FEW_ROWS]:
        needs = (f"{s.name} has {s.rows:,} of about {advice.rows_needed[s.name]:,}" for s in small)
        yield f"Too few rows for this epsilon, even with a good model: {listing(needs)}."
    if advice.more_budget:
        yield f"The budget of {result.settings.budget:,} samples cut the run short. Raise --budget."
    if advice.personalize:
        yield "The sites seem to need different models. Try --mode personalized."
    if advice.epsilon:
        yield f"--epsilon {advice.epsilon:g} is likely to succeed (an estimate, not a guarantee)."
    if earlier := max(site.usage.earlier_runs if site.usage else 0 for site in result.sites):
        yield (
            f"At least {earlier} earlier run(s) touched rows that this run tested on. The "
            "guarantee is for one run: it is void if their results shaped this one, and the best "
            "of n runs risks n times delta."
        )
    elif result.freshness_is_assumed and not result.failure:
        yield "Assumed, not checked: no earlier run on these rows shaped this one's settings."


def _comparison(result: Result, alone: Result) -> str:
    passed = sum(site.status is Status.CERTIFIED for site in alone.sites)
    return (
        f"Together the sites spent {result.bill.total:,} samples. Alone they spent "
        f"{alone.bill.total:,}, {alone.bill.total / result.bill.total:.1f} times as many, and "
        f"{passed} of {len(alone.sites)} were certified."
    )


def _rate(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.3f}"


def _bound(bound: float | None) -> str:
    """Rounded up, so that the printed bound is true too."""
    if bound is None:
        return "-"
    places = Decimal("0.001") if bound >= 0.01 else Decimal("0.00001")
    return str(Decimal(str(bound)).quantize(places, ROUND_CEILING))


def _percent(share: Decimal) -> str:
    return f"{(100 * share).normalize():f}%"
