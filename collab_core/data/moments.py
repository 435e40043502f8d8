"""The mean and the spread of a column."""

import math
from dataclasses import dataclass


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
