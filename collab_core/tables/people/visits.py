"""Finding people with several rows in a table that has no id.

Their rows agree on a few columns together, such as age, height and sex, far more often than chance
explains. So do rows that share a day's weather or a store's week, which are left alone: the names
of the columns, and whether the label goes with them, tell the two apart.
"""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from collab_core.data.rows import MISSING_CODE, Coded, Floats, Ints
from collab_core.tables.people.fingerprints import CellPrints, mixed
from collab_core.tables.people.guards import FEW_VALUES, name_words
from collab_core.tables.people.people import NAMES_OTHER_THINGS, PERSONAL, agreement

_SURROUNDINGS = re.compile(
    r"\b(temp|pres|dew|rain|precip|prcp|snow|wind|humid|rh\b|cloud|sun|solar|visib|weather|t ?max"
    r"|t ?min|price|promo|discount|deal|markdown|advert|holiday|season|footfall|traffic|fuel|cpi"
    r"|unemploy|lat|lon|sched|distance)"
)
_OF_A_POPULATION = re.compile(r"\b(mean|median|avg|average|share|pct|percent|rate)\b")
# Times the pairs of rows that would agree by chance. Two rounded measures can share a grid, as a
# weight and a BMI do, so they need more.
_BEYOND_CHANCE, _BEYOND_CHANCE_FOR_TWO = 4, 16
_LEAST_LIFT = 1.3  # the same, for one more column to be worth adding
_LEAST_SHARE = 0.05  # of the rows, that must be somebody's further ones
_FEWEST_PEOPLE, _MOST_VISITS = 20, 100
_AGREES, _LABEL_AGREES = 0.9, 0.5  # a share of a person's pairs of rows; and as `agreement` has it
_FOLLOWS = 0.7  # the share of a column's variance that others explain, if it is computed from them
# So that a large table costs no more than a small one.
_ROWS_LOOKED_AT, _MOST_STARTS, _MOST_COLUMNS, _MOST_TOGETHER = 4_000, 10, 50, 6


def columns_of_one_person(
    columns: Mapping[str, Floats | Coded],
    prints: Mapping[str, CellPrints],
    labels: Coded,
    sites: Ints,
    dates: Collection[str],
) -> list[str]:
    """The columns that repeat together as one person's would, if there are any."""
    # A code with many values is judged as an id is, and is no evidence here.
    usable = [
        name
        for name, column in columns.items()
        if not isinstance(column, Coded) or len(column.levels) <= FEW_VALUES
    ]
    usable = sorted(usable, key=lambda name: (not _is_personal(name), name))[:_MOST_COLUMNS]
    values = {name: len(np.unique(prints[name])) for name in usable}
    starts = [n for n in usable if FEW_VALUES < values[n] <= (1 - _LEAST_SHARE) * len(sites)]
    for start in sorted(starts, key=lambda n: (not _is_personal(n), -values[n]))[:_MOST_STARTS]:
        rows = _with_some_values(prints[start])
        sample = _Sample({name: columns[name][rows] for name in usable}, sites[rows])
        if (people := sample.people_from(start)) is None:
            continue
        names = sample.agreeing(people)
        personal = sum(map(_is_personal, names))
        is_setting = any(_is_setting(name, dates) for name in names)
        # Once copies are gone, a person's rows may be those that differ only in their label.
        has_one_label = abs(agreement(people, labels.codes[rows])) >= _LABEL_AGREES
        if personal > 1 or (not is_setting and (personal or has_one_label)):
            return names
    return []


def _is_personal(name: str) -> bool:
    words = name_words(name)
    return bool(PERSONAL.search(words)) and not _OF_A_POPULATION.search(words)


def _is_setting(name: str, dates: Collection[str]) -> bool:
    words = name_words(name)
    is_named = NAMES_OTHER_THINGS.search(words) or _SURROUNDINGS.search(words)
    return bool(is_named or name in dates) and not _is_personal(name)


def _with_some_values(cells: CellPrints) -> Ints:
    """All the rows of some random values, so that each person's rows stay together."""
    hashes = mixed(cells, 0)
    last = min(_ROWS_LOOKED_AT, len(hashes)) - 1
    return np.flatnonzero(hashes <= np.partition(hashes, last)[last])


class _Sample:
    """Some rows of a table. A grouping of them is an array of codes."""

    def __init__(self, columns: Mapping[str, Floats | Coded], sites: Ints) -> None:
        self._columns, self._sites = columns, sites
        self._codes = {name: _codes_of(column) for name, column in columns.items()}
        at_a_site = max(1, _pairs(sites))
        # That two rows of a site agree on each column.
        self._chance = {n: _pairs(_split(sites, c)) / at_a_site for n, c in self._codes.items()}

    def people_from(self, start: str) -> Ints | None:
        """Adds the columns that best go with this one, for as long as that finds further rows."""
        chosen, groups, people = [start], self._grouped([start]), None
        others = [name for name in self._codes if name != start]
        while others and len(chosen) < _MOST_TOGETHER:
            pairs, repeated = _pairs(groups), np.bincount(groups)[groups] > 1
            kept = {n: _pairs(_split(groups[repeated], self._codes[n][repeated])) for n in others}
            lifts = {n: kept[n] / (pairs * self._chance[n] + _FEWEST_PEOPLE) for n in others}
            if people is not None:  # a column that splits them up is one that varies by visit
                lifts = {name: lift * (2 * kept[name] > pairs) for name, lift in lifts.items()}
            if lifts[best := max(lifts, key=lifts.__getitem__)] < _LEAST_LIFT:
                break
            others.remove(best)
            if not self._some_column_follows([*chosen, best]):
                chosen.append(best)
                groups = self._grouped(chosen)
                people = groups if self._are_people(chosen, groups) else people
        return people

    def agreeing(self, people: Ints) -> list[str]:
        return [
            name
            for name, codes in self._codes.items()
            if self._chance[name] < _AGREES <= _pairs(_split(people, codes)) / _pairs(people)
        ]

    def _grouped(self, names: Sequence[str]) -> Ints:
        groups = self._sites
        for name in names:
            groups = _split(groups, self._codes[name])
        return groups

    def _are_people(self, names: Sequence[str], groups: Ints) -> bool:
        sizes = np.bincount(groups)
        visits = sizes[(sizes > 1) & (sizes <= _MOST_VISITS)]
        if len(visits) < _FEWEST_PEOPLE or (visits - 1).sum() < _LEAST_SHARE * len(groups):
            return False
        # Where strangers agree on all of these columns, more of them agree on all but one.
        pairs, by_chance = _pairs(groups), 0.0
        for name in names:
            nearly = _pairs(self._grouped([other for other in names if other != name])) - pairs
            chance = self._chance[name]
            by_chance = max(by_chance, nearly * chance / max(1e-9, 1 - chance))
        times = _BEYOND_CHANCE if len(names) > 2 else _BEYOND_CHANCE_FOR_TWO
        return bool((visits * (visits - 1) // 2).sum() >= times * by_chance)

    def _some_column_follows(self, names: Sequence[str]) -> bool:
        """Whether one of these numbers is all but computed from the others, as a BMI is."""
        _, rows = np.unique(self._grouped(names), return_index=True)
        columns = {name: self._columns[name] for name in names}
        numbers = {n: its[rows] for n, its in columns.items() if not isinstance(its, Coded)}
        ranks = {name: _ranks(values) for name, values in numbers.items()}
        bins = min(20, 2 + len(rows) // 10)
        codes = {name: its.codes[rows] for name, its in columns.items() if isinstance(its, Coded)}
        codes |= {name: (its * bins).astype(np.int64) for name, its in ranks.items()}
        for name, target in ranks.items():
            inputs = np.hstack(
                [its[:, None] == np.unique(its) for other, its in codes.items() if other != name]
            ).astype(float)
            weights, _, rank, _ = np.linalg.lstsq(inputs, target)
            left = ((target - inputs @ weights) ** 2).sum() / max(1, len(rows) - rank)
            if left < (1 - _FOLLOWS) * target.var():
                return True
        return False


def _codes_of(column: Floats | Coded) -> Ints:
    """Each gap has a code of its own, since two gaps are no sign of one person."""
    if isinstance(column, Coded):
        codes, is_gap = column.codes, column.codes == MISSING_CODE
    else:
        codes, is_gap = np.unique(column, return_inverse=True)[1], np.isnan(column)
    return np.where(is_gap, codes.max() + 1 + np.arange(len(codes)), codes)


def _ranks(values: Floats) -> Floats:
    """From 0 to 1, with gaps last."""
    return np.asarray(np.searchsorted(np.sort(values), values) / len(values))


def _split(groups: Ints, codes: Ints) -> Ints:
    joint = groups.astype(np.int64) * (int(codes.max(initial=0)) + 1) + codes
    return np.unique(joint, return_inverse=True)[1]


def _pairs(groups: Ints) -> int:
    """Of rows that are in one group."""
    sizes = np.bincount(groups)
    return int(sizes @ (sizes - 1)) // 2
