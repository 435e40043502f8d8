"""Finding people with several rows in a table that has no id.

Their rows agree on a few columns together, such as age, height and sex, far more often than chance
explains. So do rows that share a day's weather or a store's week, which are left alone: the names
of the columns tell the two apart, or else whether a model would gain by remembering each group.
"""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from collab_core.data.rows import MISSING_CODE, Bools, Coded, Floats, Ints, Measured
from collab_core.tables.people.fingerprints import CellPrints, mixed
from collab_core.tables.people.guards import FEW_VALUES, name_words
from collab_core.tables.people.people import NAMES_OTHER_THINGS, PERSONAL

_SURROUNDINGS = re.compile(
    r"\b(temp|(?<!blood )pres|dew|rain|precip|prcp|snow|wind|humid|rh\b|cloud|sun|solar"
    r"|visib|weather|t ?max|t ?min|price|promo|discount|deal|markdown|advert|holiday|season"
    r"|footfall|traffic|fuel|cpi|unemploy|lat|lon|sched|distance)"
)
_OF_A_THING = re.compile(r"\b(store|shop|branch|product|building|vehicle|machine|station)\b")
_OF_A_POPULATION = re.compile(r"\b(mean|median|avg|average|share|pct|percent|rate)\b")
# Times the pairs of rows that would agree by chance. Two rounded measures can share a grid, as a
# weight and a BMI do, so they need more.
_BEYOND_CHANCE, _BEYOND_CHANCE_FOR_TWO = 4, 16
_LEAST_LIFT = 1.3  # the same, for one more column to be worth adding
_LEAST_SHARE = 0.05  # of the rows, that must be somebody's further ones
_FEWEST_PEOPLE, _MOST_VISITS = 20, 100
_AGREES = 0.9  # of a person's pairs of rows
_WORTH_MEMORISING = 0.25  # of the label's variance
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
        # A height may be a cloud's, but no day and no store has an age or a sex.
        personal = [name for name in names if _is_personal(name)]
        settings = [name for name in names if name not in personal and _is_setting(name, dates)]
        if any("height" not in name_words(name) for name in personal) or (
            personal and not settings
        ):
            return names
        is_setting = 2 * len(settings) >= len(names) or any(name in dates for name in settings)
        if not is_setting and sample.to_memorise(people, names, labels[rows]) >= _WORTH_MEMORISING:
            return names
    return []


def _is_personal(name: str) -> bool:
    words = name_words(name)
    is_of_another = _OF_A_POPULATION.search(words) or _OF_A_THING.search(words)
    return bool(PERSONAL.search(words)) and not is_of_another


def _is_setting(name: str, dates: Collection[str]) -> bool:
    words = name_words(name)
    return bool(NAMES_OTHER_THINGS.search(words) or _SURROUNDINGS.search(words) or name in dates)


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
        numeric = {n: its for n in names if not isinstance(its := self._columns[n], Coded)}
        rows = rows[~np.isnan([its[rows] for its in numeric.values()]).any(axis=0)]
        for name in numeric if len(rows) else ():
            target = _ranks(numeric[name][rows])
            fitted, terms = self._fitted(target, [other for other in names if other != name], rows)
            left = ((target - fitted) ** 2).sum() / max(1, len(rows) - terms)
            if left < (1 - _FOLLOWS) * target.var():
                return True
        return False

    def to_memorise(self, people: Ints, names: Sequence[str], labels: Coded) -> float:
        """The share of the label's variance that goes with the person, beyond those columns."""
        is_usual = _is_usual(labels).astype(float)
        sizes, (_, rows) = np.bincount(people), np.unique(people, return_index=True)
        means = np.bincount(people, is_usual) / sizes
        # A second pass, over the fit's own values, lets it follow a rule that has a sharp edge.
        _, bins = np.unique(
            (10 * _ranks(self._fitted(means, names, rows)[0])).astype(int), return_inverse=True
        )
        left = is_usual - (np.bincount(bins, means) / np.bincount(bins))[bins][people]
        products = (np.bincount(people, left) ** 2 - np.bincount(people, left**2)).sum()
        # Once copies are gone, a person's rows may be those that differ only in their label.
        return float(abs(products) / (2 * _pairs(people)) / max(1e-9, is_usual.var()))

    def _fitted(self, target: Floats, names: Sequence[str], rows: Ints) -> tuple[Floats, int]:
        """By a sum of steps in those columns, with the number of its terms."""
        bins, indicators = min(20, 2 + len(rows) // (10 * len(names))), []
        for column in (self._columns[name][rows] for name in names):
            codes = (
                column.codes if isinstance(column, Coded) else (bins * _ranks(column)).astype(int)
            )
            indicators += [codes[:, None] == np.unique(codes)]
            indicators += [] if isinstance(column, Coded) else [_ranks(column)[:, None]]
        inputs = np.hstack(indicators).astype(float)
        weights, _, terms, _ = np.linalg.lstsq(inputs, target)
        return inputs @ weights, int(terms)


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


def _is_usual(labels: Coded) -> Bools:
    """Two kinds of label: the commonest class and the others, or low and high numbers."""
    if isinstance(labels, Measured) and labels.is_number and labels.counts().any():
        return np.asarray(labels.amounts <= np.nanmedian(labels.amounts))
    return np.asarray(labels.codes == labels.counts().argmax())
