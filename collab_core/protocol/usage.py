"""What a run has cost a site, by its own count."""

from dataclasses import asdict, dataclass
from enum import StrEnum

from collab_core.protocol.codec import MOST_ROWS, malformed
from collab_core.protocol.v1 import node_pb2 as pb


class Action(StrEnum):
    """What a query does with its rows, as both sides record it."""

    SAMPLE = "sample"
    SUM = "sum"
    SCORE = "score"
    CERTIFY = "certify"
    LABEL = "label"  # gives rows positions, and nothing about them leaves
    CHOOSE = "choose"  # among candidates, the rows to label for training

    @property
    def touches(self) -> bool:
        return self is not Action.LABEL

    @property
    def is_query(self) -> bool:
        """Whether its reply rests on labels, and counts toward an owner's cap."""
        return self not in (Action.LABEL, Action.CHOOSE)

    @property
    def trains(self) -> bool:
        return self in (Action.SAMPLE, Action.SUM, Action.CHOOSE)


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
        return {"total": self.total, **asdict(self)}


@dataclass
class Footprint:
    """Bitsets of the rows that were touched at one site, trained on, and released."""

    touched: int = 0
    trained: int = 0
    released: int = 0

    def add(self, rows: int, action: Action) -> None:
        self.touched |= rows
        if action.trains:
            self.trained |= rows
        if action is Action.SAMPLE:
            self.released |= rows

    @property
    def bill(self) -> Bill:
        train = self.trained.bit_count()
        return Bill(train, self.touched.bit_count() - train, self.released.bit_count())


@dataclass(frozen=True)
class Usage:
    """A request for the site's own count of a run. It touches no row."""

    run_id: str


@dataclass(frozen=True)
class RunUsage:
    """A run's bill at one site, and how many other runs had touched its test rows."""

    bill: Bill
    earlier_runs: int
    changed_labels: int = 0  # of its rows, after they had been used


def encode_usage(usage: RunUsage) -> pb.RunUsage:
    return pb.RunUsage(
        **asdict(usage.bill), earlier_runs=usage.earlier_runs, changed_labels=usage.changed_labels
    )


def decode_usage(message: pb.RunUsage) -> RunUsage:
    if (
        message.released > message.train
        or not message.changed_labels <= message.train + message.test <= MOST_ROWS
    ):
        raise malformed("its counts of rows are none that a ledger can have")
    return RunUsage(
        Bill(message.train, message.test, message.released),
        message.earlier_runs,
        message.changed_labels,
    )
