"""Recognising a table's rows in its next export.

A row keeps its number, its random key and its cohort for life. An export's new rows get the next
numbers. A row is still itself when its label arrives, or is corrected.
"""

import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.rows import Bools, Fingerprints, Floats, Ints
from collab_core.data.seeds import generator, shuffled_order
from collab_core.site.roll import NOT_YET, Roll
from player_node.state.loader import Loaded

_NOBODY = -1
ABSENT = 2**62  # the place of a row that has left the table
_FEW_COINCIDENCES = 0.001  # of the untouched rows, which is also the most that they move a rate
_ENOUGH_UNIQUE = 20  # rows without a twin, to tell whether a table's rows are here again


class Export(NamedTuple):
    """One that brought rows or labels. `stop` is the number after its last row."""

    time: str
    stop: int


@dataclass(frozen=True)
class KnownRows:
    """Every row that the ledger has had, by number. `Roll` explains the keys and cohorts."""

    keys: Floats
    fingerprints: Fingerprints
    unlabelled: Fingerprints  # the same without the label, or 0 if that is not known
    ids: Fingerprints  # 0 where there is none
    places: Ints  # in the file, to tell identical rows apart
    arrivals: Ints
    cohorts: Ints
    exports: tuple[Export, ...]

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def is_current(self) -> Bools:
        return np.asarray(self.places != ABSENT)

    @property
    def current(self) -> Fingerprints:
        """The fingerprints of the rows that are served."""
        return np.asarray(self.fingerprints[self.is_current])

    def roll(self, reserve: float) -> Roll:
        """As far as the ledger knows it without the table."""
        has_label = self.is_current & (self.cohorts != NOT_YET)
        times = [export.time for export in self.exports]
        numbers = self.keys, self.arrivals, self.cohorts
        return Roll(*numbers, self.is_current, has_label, times, reserve=reserve)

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
    new: Ints  # the rows that the ledger did not know
    has_look_alikes: bool  # identical rows leave it unknown which are touched
    unchanged: bool  # no labelled row is new, and no row has left
    were_visits: bool  # rows that were touched one by one have turned out to be people's visits

    @property
    def new_rows(self) -> int:
        return len(self.new)


def rising_keys(size: int, reserve: float, rng: np.random.Generator) -> Floats:
    """Random ones, of which the reserve has as nearly its share as whole rows allow."""
    reserved = min(size, int(reserve * size + rng.random()))
    below = rng.random(size - reserved) * (1 - reserve)
    return np.sort(np.append(below, 1 - reserve * rng.random(reserved)))


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def as_first_shuffled(table: Loaded, rows: Ints, seed: int, reserve: float) -> KnownRows:
    """A ledger's first rows. `rows` says where each is in `table`, if it is."""
    rows = rows[shuffled_order(seed, len(rows))]
    fingerprints, unlabelled, ids = (
        np.append(values, np.uint64(0))[rows]
        for values in (table.fingerprints, table.unlabelled, table.ids)
    )
    keys, first = rising_keys(len(rows), reserve, generator(seed, "keys")), np.zeros_like(rows)
    places, exports = np.where(rows == _NOBODY, ABSENT, rows), (Export(now(), len(rows)),)
    return KnownRows(keys, fingerprints, unlabelled, ids, places, first, first, exports)


def recognise(
    table: Loaded,
    known: KnownRows,
    touched: Bools,
    *,
    reserve: float,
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
        has_another_label = (was != _NOBODY) & (table.fingerprints != known.fingerprints[was])
        is_coarser = (has_another_label & ~by_id & (known.cohorts[was] != NOT_YET)).any()
        has_look_alikes = may_be_look_alikes(
            known.unlabelled if is_coarser and known.unlabelled.all() else known.fingerprints,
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
    after = _extended(table, known, was, reserve)
    new = np.arange(len(known), len(after))
    return Recognised(after, new, has_look_alikes, unchanged, were_visits)


def _matches(table: Loaded, known: KnownRows, *, by_id_alone: bool) -> tuple[Ints, Bools]:
    """The known row that each of the table's rows was, or _NOBODY; and whether its id said so."""
    was, had_label = np.full(len(table.fingerprints), _NOBODY), known.cohorts != NOT_YET
    if by_id_alone:
        is_served = np.isin(np.arange(len(was)), table.served)
        _pair(was, table.ids * is_served, known.ids, known.places, among=known.ids != 0)
        by_id, ignores_ids = was != _NOBODY, False
    else:  # by the id and the cells together
        _pair(
            was,
            table.fingerprints ^ table.ids,
            known.fingerprints ^ known.ids,
            known.places,
            had_label,
        )
        has_both = (known.ids != 0) & (known.unlabelled != 0)
        _pair(
            was, table.unlabelled ^ table.ids, known.unlabelled ^ known.ids, known.places, has_both
        )
        by_id = (was != _NOBODY) & (table.ids != 0)
        unmatched = np.setdiff1d(np.flatnonzero(known.is_current), was[by_id])
        # The ids may have been dropped, or made anew for the same people.
        ignores_ids = not table.ids.any() or _rows_recur(
            table.fingerprints[~by_id], known.fingerprints[unmatched]
        )
    by_cells_alone = (known.ids == 0) | ignores_ids
    _pair(was, table.fingerprints, known.fingerprints, known.places, by_cells_alone & had_label)
    _pair(was, table.unlabelled, known.unlabelled, known.places, by_cells_alone & known.is_current)
    _pair(was, table.fingerprints, known.fingerprints, known.places, by_cells_alone)
    return was, by_id


def _extended(table: Loaded, known: KnownRows, was: Ints, reserve: float) -> KnownRows:
    """What the ledger knows once it has this table too."""
    rng, export = np.random.default_rng(secrets.randbits(128)), len(known.exports)
    new = rng.permutation(table.served[was[table.served] == _NOBODY])
    numbers = was.copy()
    numbers[new] = len(known) + np.arange(len(new))
    served = numbers[table.served]

    def extended(old: Any, fill: object, latest: Any = None) -> Any:
        values = np.append(old, np.full(len(new), fill, old.dtype))
        if latest is not None:
            values[served] = latest[table.served]
        return values

    # Rows that are in the file and not served, such as a person's other visits, get its ids too.
    ids, has_id = extended(known.ids, 0), (numbers != _NOBODY) & (table.ids != 0)
    ids[numbers[has_id]] = table.ids[has_id]
    keys, arrivals = extended(known.keys, 0), extended(known.arrivals, export)
    cohorts = extended(known.cohorts, NOT_YET)

    # A person who is known by id keeps their place in the shuffle, whatever their cells are now.
    earlier = {its: row for row, its in enumerate(known.ids.tolist()) if its} if len(new) else {}
    before = np.array([earlier.get(its, _NOBODY) for its in table.ids[new].tolist()], dtype=int)
    is_stranger, its_numbers = before == _NOBODY, numbers[new]
    keys[its_numbers[is_stranger]] = rising_keys(int(is_stranger.sum()), reserve, rng)
    for values in (keys, arrivals, cohorts):
        values[its_numbers[~is_stranger]] = values[before[~is_stranger]]

    now_usable = numbers[table.chosen][cohorts[numbers[table.chosen]] == NOT_YET]
    cohorts[now_usable] = export
    added = (Export(now(), len(keys)),) if len(new) or len(now_usable) else ()
    return KnownRows(
        keys,
        extended(known.fingerprints, 0, table.fingerprints),
        extended(known.unlabelled, 0, table.unlabelled),
        ids,
        extended(np.full(len(known), ABSENT), ABSENT, np.arange(len(was))),
        arrivals,
        cohorts,
        known.exports + added,
    )


def as_one_export(known: KnownRows) -> KnownRows:
    """For a ledger's first table with cohorts, whose rows without labels came with the others."""
    first = np.zeros_like(known.arrivals)
    cohorts = np.where(known.cohorts == NOT_YET, NOT_YET, first)
    exports = (Export(known.exports[0].time, len(known)),)
    return replace(known, arrivals=first, cohorts=cohorts, exports=exports)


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
    current = np.flatnonzero(known.is_current & (known.cohorts != NOT_YET))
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
