"""Telling exact copies of rows, as a join makes them, from strangers who happen to match.

A copy of a training row in a test would flatter the model. But where a table has few columns,
strangers match all the time, and leaving them out would change the population.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from collab_core.data.rows import Bools, Fingerprints, Floats, Ints
from collab_core.tables.people.fingerprints import GAP, CellPrints, mixed
from collab_core.tables.people.guards import FEW_VALUES

SELDOM = 0.01  # of the rows. If no more strangers match, setting them aside moves a rate no more.
_CROWDED = 0.1  # if this share would match, and there are copies too, the table is refused
_OUTSIZED = 4  # times the count of the twentieth commonest row
_LEEWAY = 1.5  # how many times more rows may repeat than the rough reckoning of chance expects
_FEW_ROWS = 100  # a table that mostly repeats so few is more like a list of kinds than of people
_MOST_COLUMNS = 40  # that are left out in turn, so that a wide table costs little more


class Equals(Enum):
    """What equal rows are, in some table."""

    ONE_PERSON = auto()
    STRANGERS = auto()
    UNKNOWN = auto()  # some are copies, and there is no telling which


@dataclass(frozen=True)
class Repeats:
    equals: Equals
    repeated: Bools  # the rows that equal an earlier one


def find_repeats(columns: Sequence[CellPrints]) -> Repeats:
    _, firsts, kinds, counts = np.unique(
        _row_hashes(columns), return_index=True, return_inverse=True, return_counts=True
    )
    repeated = np.ones(len(kinds), dtype=bool)
    repeated[firsts] = False
    if len(firsts) < FEW_VALUES and repeated.any():  # these are kinds of row, and not people
        return Repeats(Equals.STRANGERS, repeated)
    share, by_chance = repeated.mean(), _share_by_chance(columns, looks_closely=repeated.any())
    if by_chance >= SELDOM and share <= _LEEWAY * by_chance + 2 * SELDOM:
        # Every count being a multiple of one number is no chance. A balanced design has that too.
        is_balanced = np.ptp(counts) == 0 and all(len(np.unique(c)) < _FEW_ROWS for c in columns)
        is_multiplied = np.gcd.reduce(counts) > 1 and not is_balanced
        return Repeats(Equals.UNKNOWN if is_multiplied else Equals.STRANGERS, repeated)

    # A join repeats many rows a few times. A few rows that repeat far more are a kind of person,
    # such as those who bought nothing, and must not be set aside.
    is_outsized = counts > _OUTSIZED * np.sort(counts)[-FEW_VALUES:][0]
    if is_outsized[kinds].mean() >= SELDOM:
        are_plain = all(_are_plain(cells[firsts], is_outsized) for cells in columns)
        is_all = (repeated & ~is_outsized[kinds]).mean() <= 2 * SELDOM
        return Repeats(Equals.STRANGERS if are_plain and is_all else Equals.UNKNOWN, repeated)

    if by_chance >= SELDOM:  # the copies themselves may be what made the table look crowded
        by_chance = _share_by_chance([cells[firsts] for cells in columns], looks_closely=True)
    is_unsure = by_chance >= _CROWDED or (len(firsts) < _FEW_ROWS and share > 0.5)
    return Repeats(Equals.UNKNOWN if is_unsure else Equals.ONE_PERSON, repeated)


def _are_plain(cells: CellPrints, among: Bools) -> bool:
    """Whether those cells are zeros, gaps, or values that other rows have too."""
    return bool((np.isin(cells[among], [0, GAP]) | np.isin(cells[among], cells[~among])).all())


def _share_by_chance(columns: Sequence[CellPrints], *, looks_closely: bool | np.bool_) -> float:
    """The share of rows that would repeat an earlier one, if all were strangers.

    Columns that go together make matches commoner than their own frequencies say. A close look
    allows for that: where strangers match in every column, more of them match in all but one.
    """
    rows, whole = len(columns[0]), _row_hashes(columns)
    twins: Floats = np.full(rows, rows - 1.0)  # that each row should have
    for cells in columns:
        twins *= _others_like(cells) / max(1, rows - 1)
        if twins.max() < SELDOM**2:
            break
    equal = _others_like(whole) if looks_closely else 0
    for i in range(0, len(columns), 1 + len(columns) // _MOST_COLUMNS) if looks_closely else ():
        nearly, alike = _others_like(whole - mixed(columns[i], i)) - equal, _others_like(columns[i])
        twins = np.maximum(twins, nearly * alike / (rows - 1 - alike).clip(1))
    twins = twins.clip(1e-12)
    return float(np.mean(1 + np.expm1(-twins) / twins))


def _row_hashes(columns: Sequence[CellPrints]) -> Fingerprints:
    """A sum over the columns, so that one can be taken out again."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for i, cells in enumerate(columns):
        hashes += mixed(cells, i)
    return hashes


def _others_like(values: CellPrints | Fingerprints) -> Ints:
    """For each value, how many others equal it."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[places] - 1)
