"""The fingerprints by which a ledger knows a table's rows.

They hash the classic reading, with no codebook's spellings, so that a better reading never makes a
touched row look new. A ledger does not know which markers and conventions it was first given. So of
those that the owner now states, the ones count under which it recognises the most rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import InputError
from collab_core.data.formats import ColumnFormat
from collab_core.data.rows import Fingerprints
from collab_core.tables.cells import Cells, coded
from collab_core.tables.fingerprints import cell_fingerprints, row_fingerprints
from collab_core.tables.labelled import Reading
from collab_core.tables.labels import label_text
from collab_core.tables.markers import Markers
from collab_core.tables.parsing import Parser
from collab_core.tables.reader import Table


def identities(
    table: Table, reading: Reading, names: Sequence[str], seed: int, known: Fingerprints
) -> Fingerprints:
    """For each labelled row, over these columns. `known` are those of the ledger's last table."""

    @cache
    def under(markers: frozenset[str], by_codebook: bool) -> Fingerprints:
        def stated(name: str) -> ColumnFormat:
            said = table.stated(name)
            return ColumnFormat(
                decimal=said.decimal if by_codebook or table.options.decimal else None,
                dates=said.dates if by_codebook or table.options.dates else None,
            )

        everywhere = Markers(markers, find=lambda _: None)
        cells = replace(table.cells(reading.kept, classic=True), markers=everywhere, warn=_ignore)
        parser = Parser(cells, stated)
        return row_fingerprints([_cells(cells, parser, n, reading.label) for n in names], seed)

    def recognised(choice: tuple[frozenset[str], bool]) -> int:
        return int(np.isin(known, under(*choice)).sum())

    flagged, stated = frozenset(table.options.missing), {m.text for m in table.markers.own}
    best = (flagged, True)
    if recognised(best) < len(known):
        conventions = (True, False) if table.codebook.formats else (True,)
        best = max(
            ((m, c) for m in (flagged, flagged | stated) for c in conventions), key=recognised
        )
        for marker in sorted(stated):
            if recognised(best) < len(known):
                best = max(best, (best[0] ^ {marker}, best[1]), key=recognised)
    return under(*best)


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
