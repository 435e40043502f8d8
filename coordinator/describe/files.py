"""Table 1 as describe.csv, as a page with small plots, and as a few lines for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from collab_core.base.errors import listing
from collab_core.base.safe_csv import csv_text
from collab_core.base.spelling import fold
from collab_core.data.formats import Content
from coordinator.describe.figures import ROWS, Figure, Figures, Line, Measure
from coordinator.describe.table_one import TableOne
from coordinator.report.page import templates
from coordinator.report.scales import Scale
from coordinator.results.course import left_text
from coordinator.results.numerals import amount
from coordinator.study.folder import write

CSV_FILE, PAGE_FILE = "describe.csv", "describe.html"
HEADER = ("site", "column", "level", "statistic", "value", "noise_sd")
_SITES_ACROSS = 6  # in one table, so that it fits a printed page
_MOST_LEVELS = 12  # of a category on the page. The CSV has them all.
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Row:
    """A line of the page."""

    line: Line
    scale: Scale
    is_date: bool

    @property
    def words(self) -> str:
        named = {Measure.MEAN: "mean (SD)", Measure.MISSING_SHARE: "missing"}
        return named.get(self.line.measure, self.line.level)

    def cell(self, figures: Figures) -> tuple[str, str]:
        """The figure, and the standard deviation of any noise in it."""
        if (figure := figures.get(self.line)) is None:
            return "-", ""
        if self.line.measure is not Measure.MEAN:
            return f"{figure.value:.1%}", f"{figure.noise:.1%}" if figure.noise else ""
        spread = amount(figures[Line(self.line.column, Measure.SD)].value)
        is_day = self.is_date and abs(figure.value) < 700_000
        mean = str(_EPOCH + timedelta(figure.value)) if is_day else amount(figure.value)
        return f"{mean} ({spread}{' days' * is_day})", amount(figure.noise) if figure.noise else ""


def records(table: TableOne) -> list[tuple[str | float, ...]]:
    return [
        (site, line.column, line.level, str(line.measure), *_rounded(figure))
        for site, figures in {**table.by_site, table.name_of_all: table.in_all}.items()
        for line, figure in figures.items()
    ]


def save(table: TableOne, folder: Path) -> None:
    write(folder / CSV_FILE, csv_text([HEADER, *records(table)]))
    names = list(table.by_site)
    page = templates().get_template("describe.html.jinja")
    text = page.render(
        table=table,
        rows=list(_rows(table)),
        blocks=[names[i : i + _SITES_ACROSS] for i in range(0, len(names), _SITES_ACROSS)],
        flagged={(its.site, its.line) for its in table.apart},
        notes=list(notes(table)),
        size=ROWS,
    )
    write(folder / PAGE_FILE, text)


def notes(table: TableOne) -> Iterator[str]:
    read, rows = sum(its.rows for its in table.read.values()), table.in_all[ROWS].value
    if read < rows:
        yield (
            f"The figures are of {read:,} of the {rows:,.0f} rows: some that training may take, "
            "and none that a test needs."
        )
    yield "No row left its site."
    if noisy := [name for name in table.read if table.sites[name].privacy]:
        yield (
            f"Figures from {listing(noisy)} have noise, for differential privacy. There, a number "
            "beyond its usual range counts as that range's end."
        )
    for name, reason in table.unread.items():
        yield f"{name} is not described, and counts only in the rows: {reason}."
    yield from table.warnings
    for name, usage in table.usage.items():
        yield f"Left at {name}: {left_text(usage)}."


def _rounded(figure: Figure) -> Sequence[float]:
    """To the digits that an exact sum has, with whole numbers as such."""
    values = (float(f"{figure.value:.9g}"), float(f"{figure.noise:.3g}"))
    return [int(its) if its.is_integer() and abs(its) < 1e15 else its for its in values]


def _rows(table: TableOne) -> Iterator[Row]:
    dates = {
        fold(name)
        for site in table.sites.values()
        for name, found in site.traits.formats.items()
        if found.content is Content.DATE
    }
    by_column: dict[str, list[Line]] = {}
    for line in table.in_all:
        by_column.setdefault(line.column, []).append(line)
    for column, lines in by_column.items():
        levels = sorted(
            (its for its in lines if its.level), key=lambda its: -table.in_all[its].value
        )
        for line in sorted(lines, key=lambda its: its.measure is Measure.MISSING_SHARE):
            figures = [its[line] for its in table.by_site.values() if line in its]
            if line.measure is Measure.MEAN:
                spread = table.in_all[Line(column, Measure.SD)].value or 1
                means = [its.value for its in figures]
                yield Row(
                    line, Scale(min(means) - spread, max(means) + spread), fold(column) in dates
                )
            elif line in levels[:_MOST_LEVELS] or (
                line.measure is Measure.MISSING_SHARE and _has_gaps(figures)
            ):
                yield Row(line, Scale(0, 1), is_date=False)


def _has_gaps(shares: Sequence[Figure]) -> bool:
    return any(its.value > 3 * its.noise for its in shares)
