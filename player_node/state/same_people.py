"""Keeping the same people from getting a new privacy budget when their rows change.

A row keeps its budget from one export to the next if its id or, without ids, its cells match. When
rows that have spent privacy vanish, the export's new rows may be those people again:

| rows that have spent privacy | by default                | with --new-people                   |
|------------------------------|---------------------------|-------------------------------------|
| none vanish                  | new rows are new people   | the same                            |
| some vanish                  | new rows count as spent   | new rows are new people             |
| most vanish                  | the node does not start   | all rows but known ids are new      |

Rows that vanish in one export may return changed in a later one. So they count as vanished until
they are back, or as many new rows have been taken for them, or the owner declares new rows.

The declaration may follow at the next start on the same export. It is refused where the new rows
plainly equal the vanished ones.
"""

from dataclasses import dataclass, field

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.rows import Bools, Ints
from player_node.state.known_rows import KnownRows, Recognised, recognise, require_strangers
from player_node.state.loader import Loaded

_FEW_CHANGED = 0.005  # of a table: the most that leaving them out can hide of an error rate


@dataclass(frozen=True)
class Past:
    """What a ledger says of its known rows."""

    touched: Bools
    paid: Bools
    forfeited_last: Ints  # the last export's new rows, if they count as spent
    unexplained: int  # as the last export left it


@dataclass(frozen=True)
class Followed:
    """A table's rows, and what became of the privacy that they have spent."""

    rows: Recognised
    # New rows that count as touched and spent.
    forfeited: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    unexplained: int = 0  # rows that have vanished, and may come back changed in a later export
    all_new: bool = False  # the owner has declared that nobody here was in an earlier table
    restored: bool = False  # the owner has declared that the rows last forfeited are new people


def follow(table: Loaded, known: KnownRows, past: Past, *, new_people: bool) -> Followed:
    if not past.paid.any():
        by_id = table.fixed is not None
        rows = recognise(table, known, past.touched, new_people=new_people, keeps_budgets=by_id)
        return Followed(rows, all_new=new_people)

    rows = recognise(table, known, past.touched, keeps_budgets=True)
    were_here, are_here = past.paid & known.is_current, rows.renumbered < len(rows.order)
    vanished = int(np.count_nonzero(were_here & ~are_here))
    returned = int(np.count_nonzero(past.paid & ~known.is_current & are_here))
    unexplained = vanished + max(0, past.unexplained - returned)
    # Going back to an earlier export makes the rows that stood in for its own vanish.
    back = int(np.count_nonzero(~known.is_current & are_here))
    is_most = 2 * (vanished - back) > were_here.sum()
    if not new_people:
        if is_most:
            raise InputError(
                f"{vanished:,} of the {were_here.sum():,} rows that have spent privacy are not in "
                "this table, by their ids or their cells. The same people must not get a new "
                "budget. Export them as before, with the same ids. If these really are other "
                "people, add --new-people."
            )
        forfeited = rows.new if unexplained else rows.new[:0]
        return Followed(rows, forfeited, max(0, unexplained - rows.new_rows))

    if rows.unchanged and len(past.forfeited_last):
        _require_other_people(known, past.forfeited_last)
        return Followed(rows, restored=True)
    if is_most or rows.has_look_alikes or rows.unchanged:
        rows = recognise(table, known, past.touched, new_people=True, keeps_budgets=True)
        return Followed(rows, all_new=True)
    _require_other_people(rows.known, rows.new)
    return Followed(rows, unexplained=0 if rows.new_rows else unexplained)


def may_have_changed(known: KnownRows, forfeited: Bools) -> bool:
    """Whether so many rows may be left out for a change in their cells that a test would mislead.

    A row without an id is known by its cells. So a late outcome makes it vanish, and come back new.
    """
    changed = min(
        np.count_nonzero(~known.is_current), np.count_nonzero(forfeited & known.is_current)
    )
    return bool(changed > _FEW_CHANGED * known.is_current.sum())


def _require_other_people(known: KnownRows, new: Ints) -> None:
    absent = known.fingerprints[~known.is_current]
    require_strangers(known.fingerprints[new], absent, is_extended=False)
