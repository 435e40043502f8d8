"""Reading the time column: the day on which each row arose."""

from dataclasses import replace

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.formats import Content
from collab_core.data.rows import Floats, Ints
from collab_core.tables.cells.parsing import Parser
from collab_core.tables.reader import Table

_FEW_ROWS, _A_YEAR = 5, 366


def time_column(table: Table) -> str | None:
    name = table.options.time_column
    return name and table.columns.require(name, "--time-column")


def days_of(table: Table, name: str, must_be_dates: Ints) -> Floats:
    """For all the table's rows, with NaN for a gap. Only in the named rows is a stray an error."""
    cells = table.cells()
    parser = Parser(cells, lambda column: replace(table.stated(column), content=Content.DATE))
    parsed = parser.parse(name)
    is_stray = parsed.strays.to_numpy()[must_be_dates]
    if is_stray.any():
        raise InputError(
            f"{table.name}, {cells.at(name, int(must_be_dates[is_stray][0]))}, which is no date. "
            "--time-column needs dates, such as 2024-01-31. Correct the cell, or empty it."
        )
    days = np.floor(parsed.values.to_numpy())
    if np.isnan(days[must_be_dates]).all():
        raise InputError(f"{table.name}: column {name!r} has no dates. Check --time-column.")
    if len(rows := _far_ahead(days, must_be_dates)):
        table.warn(
            f"{table.name}, {cells.at(name, int(rows[0]))}, which is over a year after all but a "
            "few other rows. It is taken for a mistake, and counts as no date."
        )
        days[rows] = np.nan
    return np.asarray(days)


def _far_ahead(days: Floats, among: Ints) -> Ints:
    """Rows whose year looks mistyped. A monitor would ignore every day up to them."""
    dated = among[~np.isnan(days[among])]
    latest = dated[np.argsort(days[dated])][-_FEW_ROWS - 1 :]
    jumps = np.flatnonzero(np.diff(days[latest]) > _A_YEAR)
    return latest[jumps[0] + 1 :] if len(jumps) and len(dated) > 20 * _FEW_ROWS else latest[:0]
