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
_ABSENT = 2**62  # the place of a row that has left the table
_FEW_COINCIDENCES = 0.001  # of the untouched rows, which is also the most that they move a rate
_ENOUGH_UNIQUE = 20  # rows without a twin, to tell whether a table's rows are here again


@dataclass(frozen=True)
class KnownRows:
    """In the ledger's numbering: the stream, then rows that are no longer in it."""

    keys: Fingerprints
    fingerprints: Fingerprints
    ids: Fingerprints  # 0 where there is none
    places: Ints  # in the file, to tell identical rows apart

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def is_current(self) -> Bools:
        return np.asarray(self.places != _ABSENT)

    @property
    def current(self) -> Fingerprints:
        """The fingerprints of the rows in the stream."""
        return np.asarray(self.fingerprints[self.is_current])

    def of_same_people(self, marked: Bools, *, copies_are_one: bool) -> Bools:
        """The marked rows, and all other rows of those people."""
        same = marked | (np.isin(self.ids, self.ids[marked]) & (self.ids != 0))
        if copies_are_one:  # the one that is served stands for any that are not
            for side in (self.is_current, ~self.is_current):
                same |= side & np.isin(self.fingerprints, self.fingerprints[marked & ~side])
        return np.asarray(same)


@dataclass(frozen=True)
class Recognised:
    """How a table's rows match the known ones, and what the ledger knows from now on."""

    known: KnownRows
    order: Ints  # the loaded rows that make the stream
    renumbered: Ints  # each earlier number's new one; only touched rows are sure to have one
    new: Ints  # the rows of the stream that the ledger did not know
    has_look_alikes: bool  # identical rows leave it unknown which are touched
    unchanged: bool  # no row is new, and none has left
    were_visits: bool  # rows that were touched one by one have turned out to be people's visits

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
    return KnownRows(keys[order], fingerprints, ids, np.where(rows == _NOBODY, _ABSENT, rows))


def recognise(
    table: Loaded,
    known: KnownRows,
    touched: Bools,
    *,
    new_people: bool = False,
    keeps_budgets: bool = False,
) -> Recognised:
    """Matches a table's rows to the known ones.

    With `new_people`, only an id can match a row of a changed table. A ledger that `keeps_budgets`
    knows a person by their id alone, and keeps a doubtful match, so that nobody gets a new budget.
    """
    was, by_id = _matches(table, known, by_id_alone=keeps_budgets and bool(table.ids.any()))
    is_new = was[table.chosen] == _NOBODY
    unchanged = not is_new.any() and bool(np.isin(np.flatnonzero(known.is_current), was).all())

    has_look_alikes = False
    if new_people:
        earlier = known.fingerprints[~known.is_current] if unchanged else known.fingerprints
        is_extended = not unchanged and _is_extended(table, known, was)
        require_strangers(table.fingerprints[table.chosen], earlier, is_extended)
    elif not unchanged:
        has_look_alikes = may_be_look_alikes(
            known.fingerprints,
            touched,
            matched=np.isin(np.arange(len(known)), was),
            by_value=np.isin(np.arange(len(known)), was[~by_id]),
            rows=len(table.chosen),
            strangers=int(is_new.sum()),
        )
    distrusts_values = (new_people and not unchanged) or (has_look_alikes and not keeps_budgets)
    if distrusts_values:
        was[~by_id] = _NOBODY

    is_known = was != _NOBODY
    first_ids = table.ids[is_known & (known.ids[was] == 0)]  # of rows that had none before
    were_visits = bool(touched.any()) and _are_visits(first_ids)
    now, order, renumbered = _reshuffled(table, known, touched, was)
    new = np.flatnonzero(~is_known[order])
    return Recognised(now, order, renumbered, new, has_look_alikes, unchanged, were_visits)


def _matches(table: Loaded, known: KnownRows, *, by_id_alone: bool) -> tuple[Ints, Bools]:
    """The known row that each of the table's rows was, or _NOBODY; and whether its id said so."""
    was = np.full(len(table.fingerprints), _NOBODY)
    if by_id_alone:
        is_served = np.isin(np.arange(len(was)), table.chosen)
        _pair(was, table.ids * is_served, known.ids, known.places, among=known.ids != 0)
        by_id, ignores_ids = was != _NOBODY, False
    else:  # by the id and the cells together
        _pair(was, table.fingerprints ^ table.ids, known.fingerprints ^ known.ids, known.places)
        by_id = (was != _NOBODY) & (table.ids != 0)
        unmatched = np.setdiff1d(np.flatnonzero(known.is_current), was[by_id])
        # The ids may have been dropped, or made anew for the same people.
        ignores_ids = not table.ids.any() or _rows_recur(
            table.fingerprints[~by_id], known.fingerprints[unmatched]
        )
    by_cells_alone = (known.ids == 0) | ignores_ids
    _pair(was, table.fingerprints, known.fingerprints, known.places, among=by_cells_alone)
    return was, by_id


def _reshuffled(
    table: Loaded, known: KnownRows, touched: Bools, was: Ints
) -> tuple[KnownRows, Ints, Ints]:
    """What the ledger knows now, the table's rows in stream order, and each old row's number."""
    is_known = was != _NOBODY
    keys = np.where(is_known, known.keys[was], np.random.PCG64().random_raw(len(was)))
    ids = np.where(is_known & (table.ids == 0), known.ids[was], table.ids)
    order = table.chosen[np.argsort(keys[table.chosen], kind="stable")]
    renumbered = np.full(len(known), _NOBODY)
    renumbered[was[order][is_known[order]]] = np.flatnonzero(is_known[order])

    # Touched rows are remembered for good. So are the latest untouched ones to leave, up to a
    # table's worth, so that a wrong export can be put right again.
    has_left = renumbered == _NOBODY
    is_recent = np.cumsum(has_left & ~touched) <= max(len(order), known.is_current.sum())
    remembered = np.flatnonzero(has_left & (touched | is_recent))
    renumbered[remembered] = len(order) + np.arange(len(remembered))
    latest_ids = known.ids.copy()
    latest_ids[was[is_known]] = ids[is_known]
    now = KnownRows(
        keys=np.append(keys[order], known.keys[remembered]),
        fingerprints=np.append(table.fingerprints[order], known.fingerprints[remembered]),
        ids=np.append(ids[order], latest_ids[remembered]),
        places=np.append(order, np.full(len(remembered), _ABSENT)),
    )
    return now, order, renumbered


def may_be_look_alikes(
    old: Fingerprints, touched: Bools, *, matched: Bools, by_value: Bools, rows: int, strangers: int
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


def _are_visits(ids: Fingerprints) -> bool:
    """Whether some people had more rows than others, and so more chances to be touched."""
    sizes = np.unique(ids[ids != 0], return_counts=True)[1]
    unusual = len(sizes) - np.bincount(sizes).max(initial=0)
    return bool(unusual > _FEW_COINCIDENCES * len(sizes))


def _is_extended(table: Loaded, known: KnownRows, was: Ints) -> bool:
    """Whether the last table is here again with further rows, however coarse its rows are."""
    current = np.flatnonzero(known.is_current)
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
