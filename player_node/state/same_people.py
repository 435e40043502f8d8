"""Keeping the same people from getting a new privacy budget when their rows change.

A row keeps its budget from one export to the next if its id or, without ids, its cells match. When
rows that have spent privacy vanish, the export's new rows may be those people again:

| rows that have spent privacy | by default                | with --new-people                   |
|------------------------------|---------------------------|-------------------------------------|
| none vanish                  | new rows are new people   | the same                            |
| some vanish                  | new rows count as spent   | new rows are new people             |
| most vanish                  | the node does not start   | all rows but known ids are new      |

The declaration is refused where the new rows plainly equal the vanished ones.
"""

from dataclasses import dataclass

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.rows import Bools, Ints
from player_node.state.known_rows import KnownRows, Recognised, recognise, require_strangers
from player_node.state.loader import Loaded


@dataclass(frozen=True)
class Followed:
    """A table's rows, and what became of the privacy that they have spent."""

    rows: Recognised
    forfeited: Ints  # new rows that count as touched and spent
    unexplained: bool  # rows have vanished, and may come back changed in a later export
    all_new: bool  # the owner has declared that nobody here was in an earlier table


def follow(
    table: Loaded,
    known: KnownRows,
    touched: Bools,
    paid: Bools,
    *,
    new_people: bool,
    unexplained: bool,
) -> Followed:
    """`touched` and `paid` are over the known rows. `unexplained` is as the last table left it."""
    nothing = np.zeros(0, dtype=np.int64)
    by_id = table.fixed is not None
    if not paid.any():
        rows = recognise(table, known, touched, new_people=new_people, keeps_budgets=by_id)
        return Followed(rows, nothing, unexplained=False, all_new=new_people)

    rows = recognise(table, known, touched, keeps_budgets=True)
    were_here = paid & known.is_current
    vanished = int(np.count_nonzero(rows.renumbered[were_here] >= len(rows.order)))
    is_most = 2 * vanished > were_here.sum()
    if is_most and not new_people:
        raise InputError(
            f"{vanished:,} of the {were_here.sum():,} rows that have spent privacy are not in this "
            "table, by their ids or their cells. The same people must not get a new budget. Export "
            "them as before, with the same ids. If these really are other people, add --new-people."
        )
    if new_people and (is_most or rows.doubtful or rows.unchanged):
        rows = recognise(table, known, touched, new_people=True, keeps_budgets=True)
        return Followed(rows, nothing, unexplained=False, all_new=True)
    unexplained |= bool(vanished)
    if new_people:
        absent = rows.known.fingerprints[~rows.known.is_current]
        require_strangers(rows.known.fingerprints[rows.new], absent, is_extended=False)
    forfeited = rows.new if unexplained and not new_people else nothing
    return Followed(rows, forfeited, unexplained and not rows.new_rows, all_new=False)
