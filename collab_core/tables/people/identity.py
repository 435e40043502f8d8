"""The fingerprints by which a ledger knows a table's rows.

They hash the classic reading, with no codebook's spellings, so that a better reading never makes a
touched row look new. Markers and conventions change that reading too, so those count under which
the ledger recognises the most rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import InputError
from collab_core.data.formats import ColumnFormat, DateOrder, DecimalMark
from collab_core.data.rows import Fingerprints
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.cells.markers import Markers
from collab_core.tables.cells.parsing import Parser
from collab_core.tables.labelled import Reading
from collab_core.tables.labels import label_text
from collab_core.tables.people.fingerprints import cell_fingerprints, row_fingerprints
from collab_core.tables.reader import Table

_STATED_OR_NOT: tuple[Literal["stated"] | None, ...] = ("stated", None)


@dataclass(frozen=True)
class _Choice:
    """A way to read the table. A convention is the stated one, a given one, or None to infer it."""

    markers: frozenset[str]
    decimal: DecimalMark | Literal["stated"] | None = "stated"
    dates: DateOrder | Literal["stated"] | None = "stated"


def identities(
    table: Table,
    reading: Reading,
    names: Sequence[str],
    seed: int,
    known: Fingerprints,
    former_markers: Iterable[str] = (),
) -> Fingerprints:
    """For each labelled row, over these columns. `known` are those of the ledger's last table."""

    @cache
    def under(choice: _Choice) -> Fingerprints:
        def stated(name: str) -> ColumnFormat:
            said = table.stated(name)
            return ColumnFormat(
                decimal=said.decimal if choice.decimal == "stated" else choice.decimal,
                dates=said.dates if choice.dates == "stated" else choice.dates,
            )

        everywhere = Markers(choice.markers, find=lambda _: None)
        cells = replace(table.cells(reading.kept, classic=True), markers=everywhere, warn=_ignore)
        parser = Parser(cells, stated)
        return row_fingerprints([_cells(cells, parser, n, reading.label) for n in names], seed)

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
    return under(best)


def _cells(cells: Cells, parser: Parser, name: str, label: str) -> NDArray[np.uint32]:
    def as_text() -> NDArray[np.uint32]:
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
