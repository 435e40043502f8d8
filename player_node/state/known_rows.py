"""Recognising a table's rows in its next export.

Each row has a random sort key for life, and the stream is the table in the order of those keys.
So a new export of the same rows gives the same stream, and new rows fall in at random places.
"""

from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import Bools, Fingerprints, Ints
from collab_core.data.seeds import sort_keys
from player_node.state.loader import Loaded

_NOBODY = -1
_LAST = 2**62
_FEW_COINCIDENCES = 0.02  # of the untouched rows


@dataclass(frozen=True)
class KnownRows:
    """In the ledger's numbering: the stream, then rows that are no longer in it."""

    keys: Fingerprints
    fingerprints: Fingerprints
    ids: Fingerprints  # 0 where there is none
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
    doubtful: bool  # identical rows leave it unknown which are touched


def as_first_shuffled(table: Loaded, rows: Ints, seed: int) -> KnownRows:
    """A ledger's first stream. `rows` says where each of its rows is in `table`, if it is."""
    keys = sort_keys(seed, len(rows))
    order = np.argsort(keys, kind="stable")
    rows = rows[order]
    fingerprints, ids = (
        np.append(values, np.uint64(0))[rows] for values in (table.fingerprints, table.ids)
    )
    return KnownRows(keys[order], fingerprints, ids, np.where(rows == _NOBODY, _LAST, rows))


def recognise(table: Loaded, known: KnownRows, touched: Bools) -> Recognised:
    was = np.full(len(table.fingerprints), _NOBODY)
    _pair(was, table.fingerprints ^ table.ids, known.fingerprints ^ known.ids, known.places)
    by_id = (was != _NOBODY) & (table.ids != 0)
    # The values alone must do where one side has no ids, or where the ids have been made anew.
    unmatched = np.setdiff1d(np.flatnonzero(known.places != _LAST), was[by_id])
    any_id = not table.ids.any() or _rows_recur(
        table.fingerprints[~by_id], known.fingerprints[unmatched]
    )
    _pair(
        was, table.fingerprints, known.fingerprints, known.places, among=(known.ids == 0) | any_id
    )
    if doubtful := _may_be_other_people(table, known, touched, was, by_id):
        was[_repeats(table.fingerprints) & ~by_id] = _NOBODY
    found = was != _NOBODY
    keys = np.where(found, known.keys[was], np.random.PCG64().random_raw(len(was)))
    ids = np.where(found & (table.ids == 0), known.ids[was], table.ids)
    order = table.chosen[np.argsort(keys[table.chosen], kind="stable")]

    renumbered = np.full(len(known.keys), _NOBODY)
    renumbered[was[order][found[order]]] = np.flatnonzero(found[order])
    # Recent untouched rows are kept too, so that a wrong export can be put right again.
    absent = renumbered == _NOBODY
    recent = np.cumsum(absent & ~touched) <= max(
        len(order), np.count_nonzero(known.places != _LAST)
    )
    gone = np.flatnonzero(absent & (touched | recent))
    renumbered[gone] = len(order) + np.arange(len(gone))
    former_ids = known.ids.copy()
    former_ids[was[found]] = ids[found]
    now = KnownRows(
        np.append(keys[order], known.keys[gone]),
        np.append(table.fingerprints[order], known.fingerprints[gone]),
        np.append(ids[order], former_ids[gone]),
        np.append(order, np.full(len(gone), _LAST)),
    )
    return Recognised(now, order, renumbered, int(np.count_nonzero(~found[order])), doubtful)


def _may_be_other_people(
    table: Loaded, known: KnownRows, touched: Bools, was: Ints, by_id: Bools
) -> bool:
    """Where rows repeat, a new person may look like a touched one.

    Taking them for one would skew the untouched rows, and let a new row leave uncounted.
    """
    found, current = was != _NOBODY, np.flatnonzero(known.places != _LAST)
    unchanged = found[table.chosen].all() and np.isin(current, was).all()
    if unchanged or _rows_recur(table.fingerprints, known.fingerprints[current]):
        return False
    taken = found & touched[was]
    unsure = np.count_nonzero(taken & ~by_id & _repeats(table.fingerprints))
    return bool(unsure > _FEW_COINCIDENCES * np.count_nonzero(~taken))


def _rows_recur(new: Fingerprints, old: Fingerprints) -> bool:
    """Whether the old rows are surely here again: chance would not bring back the unique ones."""
    unique = old[~_repeats(old)]
    return len(unique) >= max(20, len(old) / 5) and bool(np.isin(unique, new).mean() > 0.95)


def _repeats(fingerprints: Fingerprints) -> Bools:
    _, inverse, counts = np.unique(fingerprints, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] > 1)


def _pair(
    was: Ints, new: Fingerprints, old: Fingerprints, places: Ints, among: Bools | bool = True
) -> None:
    """Match the unmatched rows: the nth with a fingerprint to the nth that had it."""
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
