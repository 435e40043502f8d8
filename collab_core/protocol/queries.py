"""What a coordinator may ask a site, and what comes back."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from collab_core.data.rows import Floats, Rows
from collab_core.models.model import Model
from collab_core.protocol.metrics import Tally
from collab_core.protocol.sums.logistic import Derivatives, HeldOut, Point
from collab_core.protocol.sums.moments import Moments


@dataclass(frozen=True)
class RangeQuery:
    run_id: str
    stream_id: str
    span: range


@dataclass(frozen=True)
class Sample(RangeQuery):
    """Send the rows at these positions."""


@dataclass(frozen=True)
class Score(RangeQuery):
    """Count this model's mistakes on the rows at these positions."""

    model: Model
    certifying: bool
    positive: str | None = None  # count false alarms for this class too


@dataclass(frozen=True)
class SumMoments(RangeQuery):
    """Sum each column."""

    caseless: bool = False


@dataclass(frozen=True)
class SumDerivatives(RangeQuery):
    """Sum the logistic loss at this point, with its gradient and Hessian."""

    point: Point


@dataclass(frozen=True, eq=False)
class SumHeldOut(RangeQuery):
    """Count the mistakes that this fit would make on each row if it had not seen that row."""

    point: Point
    covariance: Floats
    positive: str | None = None


@dataclass(frozen=True)
class Usage:
    """Say what this run has cost you."""

    run_id: str


@dataclass(frozen=True)
class Counts:
    """The result of an error test, by true class."""

    by_class: Mapping[str, Tally]
    false_alarms: int | None = None

    @property
    def overall(self) -> Tally:
        return sum(self.by_class.values(), Tally())

    @property
    def payload_bytes(self) -> int:
        return 16 * len(self.by_class) + 8 * (self.false_alarms is not None)


@dataclass(frozen=True)
class Bill:
    """Distinct rows touched. A row that was scored and also trained on counts once, as `train`."""

    train: int = 0
    test: int = 0
    released: int = 0

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            self.train + other.train, self.test + other.test, self.released + other.released
        )

    @property
    def total(self) -> int:
        return self.train + self.test

    def as_dict(self) -> dict[str, int]:
        return {
            "total": self.total,
            "train": self.train,
            "test": self.test,
            "released": self.released,
        }


@dataclass(frozen=True)
class RunUsage:
    bill: Bill
    earlier_runs: int


Sum: TypeAlias = SumMoments | SumDerivatives | SumHeldOut
Summary: TypeAlias = Moments | Derivatives | HeldOut
Query: TypeAlias = Sample | Score | Sum | Usage
Reply: TypeAlias = Rows | Counts | Summary | RunUsage
Wave: TypeAlias = Sequence[tuple[str, Query]]

_T = TypeVar("_T")
# Work that does no I/O: it yields (site, query) pairs and is sent their replies, in that order.
Steps: TypeAlias = Generator[Wave, Sequence[Any], _T]
