"""Each column's moments or category counts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import Coded, Rows
from collab_core.protocol.sums.suppression import in_common_classes, stand_out


@dataclass(frozen=True)
class Moment:
    """Of the cells that are not missing. `squares` sums their squared distances from the mean."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    def __add__(self, other: "Moment") -> "Moment":
        count = self.count + other.count
        between = (self.mean - other.mean) ** 2 * self.count * other.count / max(count, 1)
        return Moment(count, self.total + other.total, self.squares + other.squares + between)


@dataclass(frozen=True)
class Moments:
    """A column in `suppressed` has cells that are left out, and so unknown rather than absent."""

    classes: Mapping[str, int]
    numeric: Mapping[str, Moment]
    categories: Mapping[str, Mapping[str, int]]
    suppressed: frozenset[str]
    summed: int  # rows, without those of a class that is too rare

    def __len__(self) -> int:
        return sum(self.classes.values())

    @property
    def payload_bytes(self) -> int:
        levels = sum(map(len, self.categories.values()))
        return 8 * (len(self.classes) + 3 * len(self.numeric) + levels)


def moments_of(rows: Rows, minimum: int = 1, *, caseless: bool = False) -> Moments:
    """Leaves out whatever would be a sum over fewer than `minimum` rows."""
    numeric, categories, suppressed = {}, {}, set()
    classes, labels = _counts(rows.labels), rows.labels.respelled() if caseless else rows.labels
    rows = rows[in_common_classes(labels.codes, minimum)]
    for name, column in zip(rows.features.numeric, rows.features.numbers.T, strict=True):
        cells = column[~np.isnan(column)]
        if len(cells) >= minimum and not stand_out(cells, minimum).any():
            squares = float(((cells - cells.mean()) ** 2).sum())
            numeric[name] = Moment(len(cells), float(cells.sum()), squares)
        elif len(cells):
            suppressed.add(name)
    for name, coded in rows.features.categorical.items():
        counts = _counts(coded.respelled() if caseless else coded)
        categories[name] = {level: n for level, n in counts.items() if n >= minimum}
        if len(categories[name]) < len(counts):
            suppressed.add(name)
    return Moments(classes, numeric, categories, frozenset(suppressed), len(rows))


def _counts(column: Coded) -> dict[str, int]:
    return {level: n for level, n in zip(column.levels, column.counts().tolist(), strict=True) if n}
