"""Recognising a table's rows in its next export.

Each row has a random sort key for life, and the stream is the table in the order of those keys.
So a new export of the same rows gives the same stream, and new rows fall in at random places.
"""

from dataclasses import dataclass

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.rows import Bools, Fingerprints, Ints
from collab_core.data.seeds import sort_keys
from player_node.state.loader import Loaded

_NOBODY = -1
_LAST = 2**62
_FEW_COINCIDENCES = 0.001  # of the untouched rows, which is also the most that they move a rate
_ENOUGH_UNIQUE = 20  # rows without a twin, to tell whether a table's rows are here again


@dataclass(frozen=True)
class KnownRows:
    """In the ledger's numbering: the stream, then rows that are no longer in it."""

    keys: Fingerprints
    fingerprints: Fingerprints
    ids: Fingerprints  # 0 where there is none
    places: Ints  # in the file, to tell identical rows apart

    @property
    def is_current(self) -> Bools:
        return np.asarray(self.places != _LAST)

    @property
    def current(self) -> Fingerprints:
        """Of the rows in the stream."""
        return np.asarray(self.fingerprints[self.is_current])

    def kin(self, touched: Bools) -> Ints:
        """Untouched rows of people who have a touched row."""
        return np.flatnonzero(np.isin(self.ids, self.ids[touched]) & (self.ids != 0) & ~touched)


@dataclass(frozen=True)
class Recognised:
    known: KnownRows
    order: Ints  # the loaded rows that make the stream
    renumbered: Ints  # each earlier number's new one; only touched rows are sure to have one
    new: Ints  # the rows of the stream that the ledger did not know
    doubtful: bool  # identical rows leave it unknown which are touched
    unchanged: bool
    regrouped: bool  # rows that were touched one by one have turned out to be people's visits

    @property
    def new_rows(self) -> int:
        return len(self.new)


def as_first_shuffled(table: Loaded, rows: Ints, seed: int) -> KnownRows:
    """A ledger's first stream. `rows` says where each of its rows is in `table`, if it is."""
    keys = sort_keys(seed, len(rows))
    order = np.argsort(keys, kind="stable")
    rows = rows[order]
    fingerprints, ids = (
        np.append(values, np.uint64(0))[rows] for values in (table.fingerprints, table.ids)
    )
    return KnownRows(keys[order], fingerprints, ids, np.where(rows == _NOBODY, _LAST, rows))


def recognise(
    table: Loaded,
    known: KnownRows,
    touched: Bools,
    *,
    new_people: bool = False,
    keeps_budgets: bool = False,
) -> Recognised:
    """With `new_people`, a row of a changed table is new whatever its values.

    Where it `keeps_budgets`, a person is known by their id alone, and a match in doubt is kept.
    """
    was, current = np.full(len(table.fingerprints), _NOBODY), np.flatnonzero(known.is_current)
    if keeps_budgets and table.ids.any():
        served = np.isin(np.arange(len(was)), table.chosen)
        _pair(was, table.ids * served, known.ids, known.places, among=known.ids != 0)
        by_id, any_id = was != _NOBODY, False
    else:
        _pair(was, table.fingerprints ^ table.ids, known.fingerprints ^ known.ids, known.places)
        by_id = (was != _NOBODY) & (table.ids != 0)
        unmatched = np.setdiff1d(current, was[by_id])
        any_id = not table.ids.any() or _rows_recur(
            table.fingerprints[~by_id], known.fingerprints[unmatched]
        )
    # The values alone must do where one side has no ids, or where the ids have been made anew.
    _pair(
        was, table.fingerprints, known.fingerprints, known.places, among=(known.ids == 0) | any_id
    )

    unchanged = bool((was[table.chosen] != _NOBODY).all() and np.isin(current, was).all())
    if new_people:
        earlier = known.fingerprints[known.places == _LAST] if unchanged else known.fingerprints
        require_strangers(
            table.fingerprints[table.chosen],
            earlier,
            not unchanged and _is_extended(table, known, was),
        )
    doubtful = False
    if not (unchanged or new_people):
        matched, by_value = (np.isin(np.arange(len(touched)), w) for w in (was, was[~by_id]))
        strangers = int(np.count_nonzero(was[table.chosen] == _NOBODY))
        doubtful = _may_be_look_alikes(
            known.fingerprints, touched, matched, by_value, len(table.chosen), strangers
        )
    if (doubtful and not keeps_budgets) or (new_people and not unchanged):
        was[~by_id] = _NOBODY
    found = was != _NOBODY
    regrouped = _were_visits(table.ids[found & (known.ids[was] == 0)]) and bool(touched.any())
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
    return Recognised(
        now, order, renumbered, np.flatnonzero(~found[order]), doubtful, unchanged, regrouped
    )


def took_look_alikes(known: KnownRows, touched_before: Bools, new_rows: int) -> bool:
    """Whether a ledger of format 2 may have taken new people in its last table for touched rows."""
    current = known.places != _LAST
    old = ~current | touched_before
    by_value = (current & (known.ids == 0))[old]
    return _may_be_look_alikes(
        known.fingerprints[old],
        touched_before[old],
        current[old],
        by_value,
        int(current.sum()),
        new_rows,
    )


def _may_be_look_alikes(
    old: Fingerprints, touched: Bools, matched: Bools, by_value: Bools, rows: int, strangers: int
) -> bool:
    """Whether some new people are likely to equal touched rows whose own people have left.

    Taking them for those rows would keep them from every test, because of their values. The masks
    are over the `old` rows. The new table has `rows`, of which `strangers` match none.
    """
    if not (taken := np.count_nonzero(by_value & touched)):
        return False
    has_twin = _repeats(old)
    # A new person equals an old row about as often as an old row equals another.
    chance = has_twin.mean()
    newcomers = min(rows, (strangers + 1) / (1 - chance)) if chance < 1 else rows
    # Chance does not bring back a unique row, so those show how much of the old table has left.
    unique = matched[~has_twin]
    left = 1 - min(matched.mean(), unique.mean()) if len(unique) >= _ENOUGH_UNIQUE else 1
    expected = min(taken, newcomers * chance * left * touched.mean())
    return bool(expected > max(0.5, _FEW_COINCIDENCES * (rows - taken)))


def _were_visits(ids: Fingerprints) -> bool:
    """Whether some people had more rows than others, and so more chances to be touched."""
    sizes = np.unique(ids[ids != 0], return_counts=True)[1]
    unusual = len(sizes) - np.bincount(sizes).max(initial=0)
    return bool(unusual > _FEW_COINCIDENCES * len(sizes))


def _is_extended(table: Loaded, known: KnownRows, was: Ints) -> bool:
    """Whether the last table is here again with further rows, however coarse its rows are."""
    current = np.flatnonzero(known.places != _LAST)
    old, places, new = known.fingerprints[current], known.places[current], table.fingerprints
    if len(old) < _ENOUGH_UNIQUE or np.unique(old, return_counts=True)[1].max() > len(old) / 2:
        return False
    in_place = new[places.clip(max=len(new) - 1)] == old
    # Other people would hardly fill every count of so few more rows.
    contained = len(np.unique(old)) >= _ENOUGH_UNIQUE / 2 and np.isin(current, was).all()
    return bool(in_place.mean() > 0.9 or (contained and len(new) < 1.1 * len(old)))


def require_strangers(new: Fingerprints, old: Fingerprints, is_extended: bool) -> None:
    """A flag that was left on must not make an earlier table's rows fresh again."""
    chance = _repeats(old).mean() if len(old) else 0
    equal = np.count_nonzero(np.isin(new, old))
    if is_extended or equal > _ENOUGH_UNIQUE + len(new) * (chance + min(chance, (1 - chance) / 2)):
        raise InputError(
            f"--new-people says that nobody here was in an earlier table, but {equal:,} of the "
            f"{len(new):,} rows equal earlier ones, far more than chance explains. Leave it out, "
            "or export only the new people."
        )


def _rows_recur(new: Fingerprints, old: Fingerprints) -> bool:
    """Whether the old rows are surely here again: chance would not bring back the unique ones."""
    unique = old[~_repeats(old)]
    return len(unique) >= max(_ENOUGH_UNIQUE, len(old) / 5) and bool(
        np.isin(unique, new).mean() > 0.95
    )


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
