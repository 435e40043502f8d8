"""Keeping the same people from coming back as untouched, with a new privacy budget.

A row keeps its history from one export to the next if its id or, without ids, its cells match. When
touched rows vanish, the export's new rows may be those people again, spelled in another way:

| touched rows | by default                           | with --new-people              |
|--------------|--------------------------------------|--------------------------------|
| none vanish  | new rows are new people              | the same                       |
| some vanish  | new rows count as touched and spent  | new rows are new people        |
| most vanish  | the node does not start              | all rows but known ids are new |

Rows that vanish in one export may return changed in a later one. So they count as vanished until
they are back, or as many new rows have been taken for them, or the owner declares new rows.

The declaration may follow at the next start on the same export. It is refused where the new rows
plainly equal the vanished ones.
"""

from dataclasses import dataclass, field
from functools import partial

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
    has_budgets: bool  # some have spent privacy
    forfeited_last: Ints  # the last export's new rows, if they count as spent
    unexplained: int  # as the last export left it
    distrusts_new_rows: bool  # runs that a backup has forgotten may have had them


@dataclass(frozen=True)
class Followed:
    """A table's rows, and what became of those that runs have touched."""

    rows: Recognised
    # New rows that count as touched and spent.
    forfeited: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    unexplained: int = 0  # rows that have vanished, and may come back changed in a later export
    all_new: bool = False  # the owner has declared that nobody here was in an earlier table
    restored: bool = False  # the owner has declared that the rows last forfeited are new people


def follow(
    table: Loaded, known: KnownRows, past: Past, reserve: float, *, new_people: bool
) -> Followed:
    has_budgets = past.has_budgets or bool(table.fixed)
    match = partial(
        recognise, table, known, past.touched, reserve=reserve, keeps_budgets=has_budgets
    )
    if not past.touched.any():
        return Followed(match(new_people=new_people), all_new=new_people)

    rows = match()
    moves = _moves(table, known, past.touched, rows)
    unexplained = moves.vanished + max(0, past.unexplained - moves.returned)
    strangers = rows.new[~np.isin(rows.known.ids[rows.new], known.ids[known.ids != 0])]
    if not new_people:
        if rows.has_look_alikes and not has_budgets:
            return Followed(rows)  # the ledger is in doubt, and counts every row as touched
        if moves.have_most_vanished:
            raise InputError(
                f"{moves.vanished:,} of the {moves.were_here:,} rows that runs have touched are "
                "not in this table, by their ids or their cells. The same people must not count "
                "as untouched, or get a new privacy budget. Export them as before, with the same "
                "ids and spellings. If these really are other people, add --new-people."
            )
        forfeited = strangers if unexplained or past.distrusts_new_rows else strangers[:0]
        return Followed(rows, forfeited, max(0, unexplained - len(strangers)))

    if rows.unchanged and len(past.forfeited_last):
        _require_other_people(known, past.forfeited_last)
        return Followed(rows, restored=True)
    if moves.have_most_vanished or rows.has_look_alikes or rows.unchanged:
        return Followed(match(new_people=True), all_new=True)
    _require_other_people(rows.known, strangers)
    return Followed(rows, unexplained=0 if len(strangers) else unexplained)


@dataclass(frozen=True)
class _Moves:
    """Counts of touched rows, from the last export to this one."""

    were_here: int
    vanished: int
    returned: int
    have_most_vanished: bool


def _moves(table: Loaded, known: KnownRows, touched: Bools, rows: Recognised) -> _Moves:
    same_people = partial(KnownRows.of_same_people, copies_are_one=table.copies_are_one)
    were_here = same_people(known, touched) & known.is_current
    are_served = rows.known.is_current[: len(known)]
    are_here = same_people(rows.known, rows.known.is_current)[: len(known)]
    vanished, are_back = int((were_here & ~are_here).sum()), are_served & ~known.is_current
    # Going back to an earlier export makes the rows that stood in for its own vanish.
    is_most = 2 * (vanished - are_back.sum()) > were_here.sum()
    return _Moves(int(were_here.sum()), vanished, int((are_back & touched).sum()), bool(is_most))


def may_have_changed(known: KnownRows, forfeited: Bools) -> bool:
    """Whether so many rows may be left out for a change in their cells that a test would mislead.

    A row without an id is known by its cells. So a corrected input makes it vanish, and come back.
    """
    changed = min(
        np.count_nonzero(~known.is_current), np.count_nonzero(forfeited & known.is_current)
    )
    return bool(changed > _FEW_CHANGED * known.is_current.sum())


def _require_other_people(known: KnownRows, new: Ints) -> None:
    absent = known.fingerprints[~known.is_current]
    require_strangers(known.fingerprints[new], absent, is_extended=False)
