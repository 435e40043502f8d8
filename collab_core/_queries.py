"""What a coordinator may ask a site, and what comes back."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias, TypeVar

from collab_core._data import Kind, Rows
from collab_core._errors import InputError
from collab_core._models.model import Model

_ENDLESS = 10**15
_MAX_NAME_LENGTH = 200


class Share(StrEnum):
    """What a site's owner lets leave."""

    ROWS = "rows"
    COUNTS = "counts"


def check_site_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= _MAX_NAME_LENGTH):
        raise InputError(
            f"{name[:40]!r} cannot name a site. Use 1 to {_MAX_NAME_LENGTH} printable characters."
        )


@dataclass(frozen=True)
class Description:
    """A site's account of itself. `rows` is None for a synthetic site, which never runs out."""

    name: str
    stream_id: str
    columns: Mapping[str, Kind]
    label: str
    classes: tuple[str, ...]
    rows: int | None
    block: int
    share: Share

    def __post_init__(self) -> None:
        check_site_name(self.name)

    @property
    def capacity(self) -> int:
        """The rows that can be asked for: the table, less a last partial block."""
        rows = _ENDLESS if self.rows is None else self.rows
        return rows - rows % self.block


@dataclass(frozen=True)
class Sample:
    """Send the rows at these positions."""

    run_id: str
    stream_id: str
    span: range


@dataclass(frozen=True)
class Score:
    """Count this model's mistakes on the rows at these positions."""

    run_id: str
    stream_id: str
    span: range
    model: Model
    certifying: bool


@dataclass(frozen=True)
class Usage:
    """Say what this run has cost you."""

    run_id: str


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
class Counts:
    """The result of an error test, by true class."""

    by_class: Mapping[str, Tally]

    @property
    def overall(self) -> Tally:
        return sum(self.by_class.values(), Tally())

    @property
    def payload_bytes(self) -> int:
        return 16 * len(self.by_class)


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


Query: TypeAlias = Sample | Score | Usage
Reply: TypeAlias = Rows | Counts | RunUsage
Wave: TypeAlias = Sequence[tuple[str, Query]]

_T = TypeVar("_T")
# Work that does no I/O: it yields (site, query) pairs and is sent their replies, in that order.
Steps: TypeAlias = Generator[Wave, Sequence[Any], _T]
