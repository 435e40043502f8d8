"""What a run has cost a site, by its own count."""

import math
from dataclasses import asdict, dataclass
from enum import StrEnum

from collab_core.protocol.codec import MOST_ROWS, malformed
from collab_core.protocol.scope import Scope, Stock
from collab_core.protocol.v1 import node_pb2 as pb


class Action(StrEnum):
    """What a query does with its rows, as both sides record it."""

    SAMPLE = "sample"
    SUM = "sum"
    SCORE = "score"
    CERTIFY = "certify"
    WATCH = "watch"  # a monitor's
    LABEL = "label"  # gives rows positions, and nothing about them leaves
    CHOOSE = "choose"  # among candidates, the rows to label for training
    WEIGH = "weigh"  # a certifying test of rows without positions, of which coins pick some
    JOIN = "join"  # makes the site's key for a run's masks
    FORFEIT = "forfeit"  # the node's own: new rows that may be of people whom runs have touched
    RESTORE = "restore"  # the node's own: what it takes for the runs that a backup has forgotten
    FINISH = "finish"  # ends a run for good

    @property
    def touches(self) -> bool:
        return self.is_query or self in (Action.CHOOSE, Action.WEIGH)

    @property
    def is_query(self) -> bool:
        """Whether it reads the labels at its positions. It counts toward an owner's cap."""
        return self in (Action.SAMPLE, Action.SUM, Action.SCORE, Action.CERTIFY, Action.WATCH)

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
class AboutRun:
    """A request about a run as a whole, which touches no row. Each is named as its RPC is."""

    run_id: str


@dataclass(frozen=True)
class Select(AboutRun):
    """Asks how the site looks to a run that is about these rows."""

    scope: Scope


class Usage(AboutRun):
    """Asks for the site's own count of the run."""


class Join(AboutRun):
    """Asks for the site's key for the run's masks."""


class Finish(AboutRun):
    """Says that the run will never be resumed."""


@dataclass(frozen=True)
class PrivacyUsed:
    """Over a ledger's life, for the row that has used the most."""

    spent: float  # in dp-epsilon
    if_peers_collude: float  # the same, if no other site's noise is secret
    share_left: float  # of the zero-concentrated budget, apart from rows that are spent


@dataclass(frozen=True)
class RunUsage:
    """A run's bill at one site, and how many other runs had touched its test rows."""

    bill: Bill
    earlier_runs: int
    changed_labels: int = 0  # of its rows, after they had been used
    privacy: PrivacyUsed | None = None
    scope: Scope | None = None
    stock: Stock | None = None


def encode_usage(usage: RunUsage) -> pb.RunUsage:
    return pb.RunUsage(
        **asdict(usage.bill),
        earlier_runs=usage.earlier_runs,
        changed_labels=usage.changed_labels,
        privacy=pb.PrivacyUsed(**asdict(usage.privacy)) if usage.privacy else None,
        scope=usage.scope.encode() if usage.scope else None,
        stock=usage.stock.encode() if usage.stock else None,
    )


def decode_usage(message: pb.RunUsage) -> RunUsage:
    if (
        message.released > message.train
        or not message.changed_labels <= message.train + message.test <= MOST_ROWS
    ):
        raise malformed("its counts of rows are none that a ledger can have")
    told = message.privacy
    used = PrivacyUsed(told.spent, told.if_peers_collude, told.share_left)
    if not (0 <= used.spent <= used.if_peers_collude < math.inf and 0 <= used.share_left <= 1):
        raise malformed("its account of privacy is none that a ledger can have")
    return RunUsage(
        Bill(message.train, message.test, message.released),
        message.earlier_runs,
        message.changed_labels,
        used if message.HasField("privacy") else None,
        Scope.decode(message.scope) if message.HasField("scope") else None,
        Stock.decode(message.stock) if message.HasField("stock") else None,
    )
