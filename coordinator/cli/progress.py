"""Progress on stderr: a live table on a terminal, plain lines otherwise."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from collab_core.cli.output import say, warn
from collab_core.run.listener import Listener, Progress

_SITES_SHOWN = 12


@contextmanager
def showing_progress() -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield Listener(_PlainLines(), warn, say)
        return
    spinner = Spinner("dots", "starting")
    with Live(spinner, console=Console(stderr=True), transient=True) as live:

        def show(progress: Progress) -> None:
            spinner.update(text=Text(_headline(progress)))
            live.update(Group(spinner, _sites(progress)))

        yield Listener(show, warn, say)


class _PlainLines:
    """One line for each round's estimates, and one for each test."""

    def __init__(self) -> None:
        self._last: object = None

    def __call__(self, progress: Progress) -> None:
        state = (progress.activity, progress.estimates or progress.round)
        if progress.activity != "drawing" and state != self._last:
            say(_headline(progress))
            self._last = state


def _headline(progress: Progress) -> str:
    spent = sum(bill.total for bill in progress.bills.values())
    line = f"Round {progress.round}, {progress.activity}: {spent:,} samples so far"
    if not progress.estimates:
        return line
    worst = max(progress.estimates, key=progress.estimates.__getitem__)
    return f"{line}; highest estimated error {progress.estimates[worst]:.3f} at {worst}"


def _sites(progress: Progress) -> RenderableType:
    table = Table(box=None)
    table.add_column("site")
    for heading in ("estimated error", "train", "test"):
        table.add_column(heading, justify="right")
    table.add_column("samples")
    most = max(bill.total for bill in progress.bills.values())
    worst_first = sorted(progress.bills, key=lambda site: -progress.estimates.get(site, 0))
    for site in sorted(worst_first[:_SITES_SHOWN]):
        bill, estimate = progress.bills[site], progress.estimates.get(site)
        table.add_row(
            Text(site),
            "" if estimate is None else f"{estimate:.3f}",
            f"{bill.train:,}",
            f"{bill.test:,}",
            ProgressBar(max(most, 1), bill.total, width=20, finished_style="bar.complete"),
        )
    if len(worst_first) > _SITES_SHOWN:
        table.caption = f"the {_SITES_SHOWN} worst of {len(worst_first)} sites"
    return table
