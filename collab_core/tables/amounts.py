"""Reading the amounts of labels: a number to predict, or a time of follow-up."""

from dataclasses import replace

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.data.fixed_reading import AmountColumn
from collab_core.data.formats import ColumnFormat, Content, DecimalMark
from collab_core.data.rows import MISSING_CODE, Coded, Floats, Measured
from collab_core.tables.cells.cells import Cells
from collab_core.tables.cells.parsing import Parser
from collab_core.tables.codebook.breaches import announce
from collab_core.tables.options import LabelKind
from collab_core.tables.reader import Table
from collab_core.tables.unlabelled import cell_values


def amount_column(table: Table, label: str) -> str | None:
    """The label itself if it is a number, or else any column of follow-up."""
    options = table.options
    is_stated = label == table.codebook.label and table.stated(label).range is not None
    is_number = options.outcome == LabelKind.NUMBER or (is_stated and not options.outcome)
    if is_number and options.follow_up:
        raise InputError(
            "With --follow-up the label says whether an event happened, so it cannot be a number "
            "too. Leave out --outcome number."
        )
    if options.follow_up:
        return table.columns.require(options.follow_up, "--follow-up")
    return label if is_number else None


def stated_amounts(table: Table, name: str) -> AmountColumn | None:
    """If a codebook gives their range."""
    said = table.stated(name)
    form = replace(said, content=Content.NUMBER, decimal=said.decimal or DecimalMark.POINT)
    return AmountColumn(name, form) if said.range else None


def read_numbers(
    table: Table, cells: Cells, name: str, fixed: AmountColumn | None
) -> tuple[Measured, AmountColumn]:
    numbers, column = _read(table, cells, name, fixed, "--outcome number")
    return Measured.of_numbers(numbers, column.format.range), column


def with_follow_up(
    classes: Coded, table: Table, cells: Cells, name: str, fixed: AmountColumn | None
) -> tuple[Measured, AmountColumn]:
    times, column = _read(table, cells, name, fixed, "--follow-up")
    has_label = classes.codes != MISSING_CODE
    if (lacking := has_label & np.isnan(times)).any():
        raise InputError(
            f"{table.name}, {cells.place(int(lacking.argmax()))}: {name!r} has no time, and "
            f"neither do {lacking.sum() - 1:,} other labelled row(s). Leaving them out would bias "
            "the risk. Give each its time, or 0 for someone who was never seen again."
        )
    if (negative := has_label & (times < 0)).any():
        raise InputError(
            f"{table.name}, {cells.at(name, int(negative.argmax()))}, and a time of follow-up "
            "cannot be negative. Correct the cell, or empty that row's label."
        )
    times = np.where(has_label, times, np.nan)
    return Measured(classes.levels, classes.codes, times, column.format.range), column


def _read(
    table: Table, cells: Cells, name: str, fixed: AmountColumn | None, option: str
) -> tuple[Floats, AmountColumn]:
    if fixed:  # each cell is then read by itself
        parsed = cell_values(cells, table, {name: fixed.format}, {}, unsettled_is_gap=True)[name]
        announce(cells, name, parsed.strays, "not a number, and is a gap")
        return parsed.values.to_numpy(), fixed

    def stated(column: str) -> ColumnFormat:
        said = table.stated(column)
        return replace(said, content=Content.NUMBER) if column == name else said

    parsed = Parser(cells, stated).parse(name)
    if parsed.strays.any():
        raise InputError(
            f"{table.name}, {cells.first(name, parsed.strays)}, which is no number. {option} needs "
            "numbers. Correct the cell, or name it with --missing if it marks a gap."
        )
    found = replace(parsed.format, content=Content.NUMBER, range=table.stated(name).range)
    return parsed.values.cast(pl.Float64).to_numpy(), AmountColumn(name, found)
