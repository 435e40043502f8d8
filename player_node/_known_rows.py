"""Recognising a table's rows in its next export.

Each row has a random sort key for life, and the stream is the table in the order of those keys.
So a new export of the same rows gives the same stream, and new rows fall in at random places.
"""

from dataclasses import dataclass

import numpy as np

from collab_core._data import Bools, Ints, Prints
from collab_core._seeds import sort_keys
from player_node._loader import Loaded

_NOBODY = -1
_LAST = 2**62


@dataclass(frozen=True)
class KnownRows:
    """In the ledger's numbering: the stream, then touched rows that are no longer in it."""

    keys: Prints
    prints: Prints
    ids: Prints  # 0 where there is none
    places: Ints  # in the file, to tell identical rows apart

    def kin(self, touched: Bools) -> Ints:
        """Untouched rows of people who have a touched row."""
        return np.flatnonzero(np.isin(self.ids, self.ids[touched]) & (self.ids != 0) & ~touched)


@dataclass(frozen=True)
class Recognised:
    known: KnownRows
    order: Ints  # the loaded rows that make the stream
    renumbered: Ints  # each earlier number's new one; only touched rows are sure to have one
    new_rows: int


def as_first_shuffled(table: Loaded, rows: Ints, seed: int) -> KnownRows:
    """A ledger's first stream. `rows` says where each of its rows is in `table`, if it is."""
    keys = sort_keys(seed, len(rows))
    order = np.argsort(keys, kind="stable")
    rows = rows[order]
    prints, ids = (np.append(values, np.uint64(0))[rows] for values in (table.prints, table.ids))
    return KnownRows(keys[order], prints, ids, np.where(rows == _NOBODY, _LAST, rows))


def recognise(table: Loaded, known: KnownRows, touched: Bools) -> Recognised:
    was = np.full(len(table.prints), _NOBODY)
    _pair(was, table.prints ^ table.ids, known.prints ^ known.ids, known.places)
    # Where only one side has ids, the values alone must do.
    if table.ids.any():
        _pair(was, table.prints, known.prints, known.places, among=known.ids == 0)
    else:
        _pair(was, table.prints, known.prints, known.places)
    found = was != _NOBODY
    keys = np.where(found, known.keys[was], np.random.PCG64().random_raw(len(was)))
    ids = np.where(found & (table.ids == 0), known.ids[was], table.ids)
    order = table.chosen[np.argsort(keys[table.chosen], kind="stable")]

    renumbered = np.full(len(known.keys), _NOBODY)
    renumbered[was[order][found[order]]] = np.flatnonzero(found[order])
    gone = np.flatnonzero(touched & (renumbered == _NOBODY))
    renumbered[gone] = len(order) + np.arange(len(gone))
    former_ids = known.ids.copy()
    former_ids[was[found]] = ids[found]
    now = KnownRows(
        np.append(keys[order], known.keys[gone]),
        np.append(table.prints[order], known.prints[gone]),
        np.append(ids[order], former_ids[gone]),
        np.append(order, np.full(len(gone), _LAST)),
    )
    return Recognised(now, order, renumbered, int(np.count_nonzero(~found[order])))


def _pair(was: Ints, new: Prints, old: Prints, places: Ints, among: Bools | bool = True) -> None:
    """Match rows that are still unmatched: the nth with a print to the nth that had it."""
    if not len(waiting := np.flatnonzero(was == _NOBODY)):
        return
    free = np.ones(len(old), dtype=bool) & among
    free[was[was != _NOBODY]] = False
    earlier = np.flatnonzero(free)[np.lexsort((places[free], old[free]))]
    waiting = waiting[np.argsort(new[waiting], kind="stable")]
    wanted, offered = new[waiting], old[earlier]
    nth = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    at = np.searchsorted(offered, wanted) + nth
    matched = at < np.searchsorted(offered, wanted, side="right")
    was[waiting[matched]] = earlier[at[matched]]
