"""Where a column's values lie: its mean and spread, or how common its categories are."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from collab_core.data.layout import Layout
from collab_core.data.rows import Features


@dataclass(frozen=True)
class Moment:
    """Of the cells that are not missing. `squares` sums their squared distances from the mean."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, count: int, mean: float, spread: float) -> "Moment":
        return cls(count, count * mean, count * spread**2)

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    @property
    def spread(self) -> float:
        """The standard deviation."""
        return math.sqrt(self.squares / self.count) if self.count else 0.0

    @property
    def has_two_values(self) -> bool:
        """Of whole numbers, only two neighbours have so small a spread for their mean."""
        above = self.mean % 1
        # Models store both figures rounded.
        return math.isclose(self.spread**2, above * (1 - above), rel_tol=1e-3)

    def __add__(self, other: "Moment") -> "Moment":
        count = self.count + other.count
        between = (self.mean - other.mean) ** 2 * self.count * other.count / max(count, 1)
        return Moment(count, self.total + other.total, self.squares + other.squares + between)


@dataclass(frozen=True)
class ColumnFacts:
    """What training rows have shown: each number's moments, and how common each category is."""

    numbers: Mapping[str, Moment] = field(default_factory=dict)
    categories: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Features) -> "ColumnFacts":
        columns = zip(features.numeric, features.numbers.T, strict=True)
        present = {name: cells[~np.isnan(cells)] for name, cells in columns}
        numbers = {n: Moment.of(len(c), c.mean(), c.std()) for n, c in present.items() if len(c)}
        return cls(numbers, {n: c.counts_by_level() for n, c in features.categorical.items()})

    def with_offers(self, layouts: Iterable[Layout]) -> "ColumnFacts":
        """These facts, with the layouts' categories as the rarest of all.

        A range stands in for a number's moments, where noise has hidden those.
        """
        numbers = dict(self.numbers)
        categories = {name: dict(levels) for name, levels in self.categories.items()}
        for layout in layouts:
            for name, levels in layout.levels.items():
                categories[name] = dict.fromkeys(levels, 0.0) | categories.get(name, {})
            for name, (low, high) in layout.ranges.items():
                if not numbers.get(name, Moment()).spread:
                    numbers[name] = Moment.of(2, (low + high) / 2, (high - low) / 4)
        return replace(self, numbers=numbers, categories=categories)
