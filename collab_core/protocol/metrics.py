"""The rates that a run may certify, and the counts that measure them."""

from dataclasses import astuple, dataclass
from enum import StrEnum
from operator import add


class Rate(StrEnum):
    ERROR = "error"  # of all rows, the share given a wrong class
    MISS = "miss_rate"  # of positive rows, the share not called positive
    FALSE_ALARM = "false_alarm_rate"  # of the other rows, the share called positive


@dataclass(frozen=True)
class Target:
    kind: Rate
    limit: float


@dataclass(frozen=True)
class Tally:
    mistakes: int = 0
    rows: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.mistakes + other.mistakes, self.rows + other.rows)

    @property
    def rate(self) -> float | None:
        return self.mistakes / self.rows if self.rows else None


@dataclass(frozen=True)
class Confusion:
    """How a model did on some rows. Without a positive class, only the first two count."""

    rows: int = 0
    mistakes: int = 0
    positives: int = 0
    misses: int = 0
    false_alarms: int = 0

    def __add__(self, other: "Confusion") -> "Confusion":
        return Confusion(*map(add, astuple(self), astuple(other)))

    def tally(self, kind: Rate = Rate.ERROR) -> Tally:
        match kind:
            case Rate.ERROR:
                return Tally(self.mistakes, self.rows)
            case Rate.MISS:
                return Tally(self.misses, self.positives)
            case Rate.FALSE_ALARM:
                return Tally(self.false_alarms, self.rows - self.positives)
