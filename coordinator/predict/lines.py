"""Predictions for a file, with one for each of its lines, so that they can be pasted beside it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from collab_core.base.errors import listing
from collab_core.cli.output import warn
from collab_core.data.rows import Floats, Ints
from collab_core.tables.options import DEFAULTS, ReadOptions
from collab_core.tables.reader import Table
from collab_core.tables.sources.sources import Location
from coordinator.predict.predictor import Predictor
from coordinator.predict.scoring import Predictions, codebook_for, predict


@dataclass(frozen=True)
class Lines(Predictions):
    """A line that is no row has an empty label, and no probabilities. `kept` is by column."""

    kept: dict[str, list[str]]


def predict_file(
    predictor: Predictor,
    location: Location,
    site: str | None,
    site_column: str | None,
    options: ReadOptions = DEFAULTS,
    warn: Callable[[str], None] = warn,
    *,
    probabilities: bool = False,
    keep: Sequence[str] = (),
    allow_gaps: bool = False,
) -> Lines:
    expected, codebook = [*predictor.columns, site_column], codebook_for(predictor, options)
    table = Table.read(location, warn, options, expected, codebook=codebook)
    names = [table.columns.require(name, "--keep") for name in keep]
    rows, places, count = _rows_and_places(table, has_captions=bool(predictor.readings))
    if blank := np.setdiff1d(np.arange(count), places[rows]).tolist():
        shown = listing(str(place + 2) for place in blank)
        warn(f"{table.name}: line(s) {shown} of the output are for no row, and are left empty.")
    sites = table.sites(site_column, classic=not predictor.readings) if site_column else None
    found = predict(
        predictor, table, site, sites, rows, probabilities=probabilities, allow_gaps=allow_gaps
    )

    def spread(values: Sequence[str], at: Ints) -> list[str]:
        lines = np.full(count, "", dtype=object)
        lines[at] = values
        return list(lines)

    def with_blanks(values: Floats | None) -> Floats | None:
        if values is None:
            return None
        lines = np.full((count, values.shape[1]), np.nan)
        lines[places[rows]] = values
        return lines

    cells = table.cells()
    kept = {name: spread(cells.raw_text(name).fill_null("").to_list(), places) for name in names}
    labels, chances = spread(found.labels, places[rows]), with_blanks(found.probabilities)
    return Lines(labels, chances, kept, numbers=with_blanks(found.numbers))


def _rows_and_places(table: Table, *, has_captions: bool) -> tuple[Ints, Ints, int]:
    """The rows to score, each row's place in the output, and how many places there are."""
    sheet, rows = table.sheet, np.arange(len(table))
    is_row = rows >= (table.captions if has_captions else 0)  # an older model scores those too
    if sheet.lines is None:  # with lines, empty rows have been skipped already
        is_empty = sheet.frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
        return rows[is_row & ~(is_empty & (sheet.frame.width > 1))], rows, len(rows)
    before = np.searchsorted(sheet.skipped_lines, sheet.lines)
    return rows[is_row], rows + before, len(rows) + len(sheet.skipped_lines)
