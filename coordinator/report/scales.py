"""Where a value lies in a chart. Positions are percentages, so a chart fits any width."""

import math
from dataclasses import dataclass

from collab_core.data.layout import round_number


@dataclass(frozen=True)
class Scale:
    """An axis. A value beyond it is drawn at its nearer end."""

    low: float
    high: float
    ticks: tuple[float, ...] = ()
    is_logarithmic: bool = False

    @classmethod
    def covering(cls, low: float, high: float) -> "Scale":
        """With round ends and about five ticks."""
        step = round_number((high - low) / 4 or 0.1)
        first = math.floor(round(low / step, 9))
        last = max(first + 1, math.ceil(round(high / step, 9)))
        ticks = tuple(round(i * step, 12) for i in range(first, last + 1))
        return cls(ticks[0], ticks[-1], ticks)

    def share(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if self.is_logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low or 1)

    def x(self, value: float) -> str:
        return f"{self.share(value):.2%}"

    def y(self, value: float) -> str:
        return f"{1 - self.share(value):.2%}"
