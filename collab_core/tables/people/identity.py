"""The fingerprints by which a ledger knows a table's rows.

They hash the classic reading, with no codebook's spellings, so that a better reading never makes a
touched row look new. Markers, conventions and the spelling of truth values change that reading
too, so those count under which the ledger recognises the most rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.formats import ColumnFormat, DateOrder, DecimalMark
from collab_core.data.rows import Coded, Fingerprints
from collab_core.data.truths import SPELLINGS
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.cells.markers import Markers
from collab_core.tables.cells.parsing import Parser
from collab_core.tables.labelled import Reading
from collab_core.tables.labels import label_text
from collab_core.tables.people.fingerprints import (
    GAP,
    CellPrints,
    cell_fingerprints,
    row_fingerprints,
)
from collab_core.tables.reader import Table

_STATED_OR_NOT: tuple[Literal["stated"] | None, ...] = ("stated", None)
_Truths = tuple[str, str]


@dataclass(frozen=True)
class _Choice:
    """A way to read the table. A convention is the stated one, a given one, or None to infer it."""

    markers: frozenset[str]
    decimal: DecimalMark | Literal["stated"] | None = "stated"
    dates: DateOrder | Literal["stated"] | None = "stated"
    truths: tuple[tuple[str, _Truths], ...] = ()  # how to spell those of some columns
    is_former: bool = False  # whether to read columns as an earlier release did


def identities(
    table: Table,
    reading: Reading,
    names: Sequence[str],
    seed: int,
    known: Fingerprints,
    former_markers: Iterable[str] = (),
) -> tuple[Fingerprints, Fingerprints]:
    """For each row: over these columns, and over all of them but the label.

    `known` are the first kind, for the ledger's last table.
    """

    as_before, in_file = table.sheet.former, table.columns.in_file
    earlier = {name: as_before[in_file[name]] for name in names if in_file[name] in as_before}

    @cache
    def under(choice: _Choice, without: str | None = None) -> Fingerprints:
        def stated(name: str) -> ColumnFormat:
            said = table.stated(name)
            return ColumnFormat(
                decimal=said.decimal if choice.decimal == "stated" else choice.decimal,
                dates=said.dates if choice.dates == "stated" else choice.dates,
            )

        everywhere = Markers(choice.markers, find=lambda _: None)
        cells = replace(table.cells(reading.kept, classic=True), markers=everywhere, warn=_ignore)
        former = {name: its[reading.kept] for name, its in earlier.items() if choice.is_former}
        cells = replace(cells, columns={**cells.columns, **former})
        parser = Parser(cells, stated)
        prints = {name: _cells(cells, parser, name, reading.label) for name in names}
        for name, truths in choice.truths:
            prints[name] = _respelled(prints[name], truths)
        return row_fingerprints([prints[name] for name in names if name != without], seed)

    def recognised(choice: _Choice) -> int:
        return int(np.isin(known, under(choice)).sum())

    def best_of(*choices: _Choice) -> _Choice:
        return choices[0] if recognised(choices[0]) == len(known) else max(choices, key=recognised)

    markers = frozenset({*former_markers, *(marker.text for marker in table.markers.own)})
    flagged = _Choice(frozenset(table.options.missing))
    starts = (_Choice(m, c, c) for m in (flagged.markers, markers) for c in _STATED_OR_NOT)
    best = best_of(*starts)
    best = best_of(best, *(replace(best, decimal=mark) for mark in DecimalMark))
    if any(found.dates for found in reading.traits.formats.values()):
        best = best_of(best, *(replace(best, dates=order) for order in DateOrder))
    for marker in sorted(markers):
        best = best_of(best, replace(best, markers=best.markers ^ {marker}))
    if earlier:
        best = best_of(best, replace(best, is_former=True))
    if recognised(best) < len(known):
        cells = replace(table.cells(reading.kept, classic=True), warn=_ignore)
        parser = Parser(cells, table.stated)
        spelled = {name: _truths_in(_cells(cells, parser, name, reading.label)) for name in names}
        for now in SPELLINGS:  # an exporter spells all its truth values in one way
            alike = [name for name in names if spelled[name] == now]
            others = [truths for truths in SPELLINGS if alike and truths != now]
            respellings = ((*best.truths, *((name, its) for name in alike)) for its in others)
            best = best_of(best, *(replace(best, truths=its) for its in respellings))
    return under(best), under(best, reading.label)


def _prints_of(truths: _Truths) -> CellPrints:
    return cell_fingerprints(Coded(truths, np.arange(2, dtype=np.int32)))


def _truths_in(prints: CellPrints) -> _Truths | None:
    """How a column spells false and true, if it holds nothing else."""
    values = np.unique(prints[prints != GAP])
    fitting = (its for its in SPELLINGS if len(values) and np.isin(values, _prints_of(its)).all())
    return next(fitting, None)


def _respelled(prints: CellPrints, truths: _Truths) -> CellPrints:
    false, true = np.transpose([_prints_of(its) for its in SPELLINGS])
    which = [np.isin(prints, false), np.isin(prints, true)]
    return np.asarray(np.select(which, [*_prints_of(truths)], prints), dtype=np.uint32)


def _cells(cells: Cells, parser: Parser, name: str, label: str) -> CellPrints:
    def as_text() -> CellPrints:
        if name == label:
            return cell_fingerprints(coded(label_text(cells, name, keep_na=False)))
        return cell_fingerprints(cells.categories(name))

    try:
        parsed = parser.parse(name)
    except InputError:
        return as_text()
    numbers = parsed.values.to_numpy()
    if not parsed.strays.any():
        return cell_fingerprints(numbers)
    # One stray word must not change the fingerprints of a column's numbers or dates.
    return np.where(np.isnan(numbers), as_text(), cell_fingerprints(numbers))


def _ignore(_: str) -> None:
    pass
