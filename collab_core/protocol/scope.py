"""Which of a site's rows a run is about, and what the site has left. See node.proto."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, Self

from collab_core.data.days import FIRST_DAY, LAST_DAY, Period
from collab_core.protocol.codec import MOST_ROWS, malformed, parse
from collab_core.protocol.v1 import node_pb2 as pb


class Use(StrEnum):
    RUN = "run"
    DRAFT = "draft"
    SIGN_OFF = "sign-off"


@dataclass(frozen=True)
class Scope:
    """A run's rows. The default is all of them, for a run that trains and certifies."""

    use: Use = Use.RUN
    delta: float = 0.0
    first_cohort: int = 0
    first_day: int | None = None
    test_from: int | None = None
    last_day: int | None = None
    claim_cohort: int | None = None
    untouched_only: bool = False
    # The site fills these in, so that they stay the same for the whole run.
    cohorts: int | None = None
    spare: int = 0
    least_left: float = 0.0

    @property
    def is_split(self) -> bool:
        """Whether the rows that test can never train."""
        return self.test_from is not None

    def encode(self) -> pb.Scope:
        return pb.Scope(**asdict(self))

    @classmethod
    def decode(cls, message: pb.Scope) -> Self:
        given = {field.name: value for field, value in message.ListFields()}
        is_sound = 0 <= message.delta < 1 and 0 <= message.least_left < math.inf
        if not (is_sound and message.use in list(Use) and message.spare <= MOST_ROWS):
            raise malformed("it is about no possible choice of rows")
        given["use"] = Use(message.use)
        return cls(**given)

    def stream_id(self, table_id: str) -> str:
        return f"{table_id}/{base64.urlsafe_b64encode(self.encode().SerializeToString()).decode()}"


def table_of(stream_id: str) -> str:
    return stream_id.partition("/")[0]


@lru_cache(maxsize=256)  # every request names its stream
def scope_of(stream_id: str) -> Scope:
    if not (encoded := stream_id.partition("/")[2]):
        return Scope()
    try:
        data = base64.urlsafe_b64decode(encoded)
    except ValueError:
        raise malformed("its stream has no possible id") from None
    return Scope.decode(parse(pb.Scope, data))


class Cohort(NamedTuple):
    time: str
    rows: int
    written_off: int


@dataclass(frozen=True)
class Stock:
    """What a site's whole table holds, and has left."""

    rows: int
    untouched: int
    testable: int
    reserve: int
    cohorts: Sequence[Cohort] = ()
    days: Mapping[int, int] = field(default_factory=dict)
    is_dated: bool = False

    def __str__(self) -> str:
        fewer = (
            f" ({self.testable:,} of them a fair sample to test on)"
            if self.testable < self.untouched
            else ""
        )
        return f"{self.untouched:,} untouched rows{fewer}, and {self.reserve:,} in reserve"

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("rows", "untouched", "testable", "reserve")}

    def encode(self) -> pb.Stock:
        cohorts = [pb.Cohort(**cohort._asdict()) for cohort in self.cohorts]
        return pb.Stock(**self.to_json(), cohorts=cohorts, days=self.days, is_dated=self.is_dated)

    @classmethod
    def decode(cls, message: pb.Stock) -> Self:
        cohorts = tuple(Cohort(its.time, its.rows, its.written_off) for its in message.cohorts)
        counts = message.rows, message.untouched, message.testable, message.reserve
        left = message.untouched + message.reserve
        if not (message.testable <= message.untouched and left <= message.rows <= MOST_ROWS):
            raise malformed("it has more rows left than its table has")
        _require_days(list(message.days))
        for cohort in cohorts:
            require_time(cohort.time)
        return cls(*counts, cohorts, dict(sorted(message.days.items())), message.is_dated)


@dataclass(frozen=True)
class Supply:
    """About the rows of one stream."""

    scope: Scope = Scope()
    claimed: int = 0
    train_days: Period | None = None
    test_days: Period | None = None
    earlier_tests: int = 0
    earlier_delta: float = 0.0

    def encode(self) -> pb.Supply:
        fields: dict[str, Any] = {**vars(self), "scope": self.scope.encode()}
        return pb.Supply(**fields)

    @classmethod
    def decode(cls, message: pb.Supply) -> Self:
        _require_days([*message.train_days, *message.test_days])
        if not 0 <= message.earlier_delta <= message.earlier_tests:
            raise malformed("its earlier runs risked more than they could")
        train, test = (
            Period(min(days), max(days)) if days else None
            for days in (message.train_days, message.test_days)
        )
        earlier = message.earlier_tests, message.earlier_delta
        return cls(Scope.decode(message.scope), message.claimed, train, test, *earlier)


def require_time(text: str) -> None:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise malformed("it has a time that is none") from None


def _require_days(days: Sequence[int]) -> None:
    if not all(FIRST_DAY <= day <= LAST_DAY for day in days):
        raise malformed("it has a day that is in no calendar")
