"""How a monitor asks what it can score next. node.proto explains the fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from collab_core.protocol.codec import MOST_ROWS, malformed
from collab_core.protocol.scope import require_time
from collab_core.protocol.usage import AboutRun
from collab_core.protocol.v1 import node_pb2 as pb

# Of what a monitor spends of a row's privacy, the portion for its label. The rest is for its
# inputs. Higher: breaches show sooner under noise, and inputs later.
LABELS_PORTION = 0.6


class Watched(StrEnum):
    """The kinds of unit. Each is also the id of the stream that its units are in."""

    USUAL = "usual"
    INPUTS = "inputs"
    LABELS = "labels"


@dataclass(frozen=True)
class Unit:
    """Rows that a monitor scores together: those of a day or more, or of part of a cohort."""

    start: int
    stop: int
    first: str
    last: str
    continues: bool = False

    @property
    def span(self) -> range:
        return range(self.start, self.stop)

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Agenda:
    units: Sequence[Unit] = ()
    waiting: int = 0
    left_out: int = 0

    def encode(self) -> pb.Agenda:
        units = [pb.Unit(**vars(unit)) for unit in self.units]
        return pb.Agenda(units=units, waiting=self.waiting, left_out=self.left_out)

    @classmethod
    def decode(cls, message: pb.Agenda, known: int) -> Self:
        """No row may be in two units, or in one that the monitor has."""
        units: list[Unit] = []
        for its in message.units:
            if not (units[-1].stop if units else known) <= its.start < its.stop <= MOST_ROWS:
                raise malformed("its units are out of order")
            require_time(its.first)
            require_time(its.last)
            units.append(Unit(its.start, its.stop, its.first, its.last, its.continues))
        return cls(units, message.waiting, message.left_out)


@dataclass(frozen=True)
class Watch(AboutRun):
    """Asks for the agenda."""

    kind: Watched
    first_cohort: int = 0
    first_day: int | None = None
    label_wait: int = 0
    spend: float = 0.0
    known: int = 0
    follow_up_days: int = 0

    def encode(self) -> pb.WatchRequest:
        return pb.WatchRequest(**vars(self))

    @classmethod
    def decode(cls, message: pb.WatchRequest) -> Self:
        if not (0 <= message.spend <= 1 and message.kind in list(Watched)):
            raise malformed("it asks for nothing that can be watched")
        if message.known > MOST_ROWS:
            raise malformed("it knows more rows than a site can have")
        first_day = message.first_day if message.HasField("first_day") else None
        rest = message.label_wait, message.spend, message.known, message.follow_up_days
        return cls(message.run_id, Watched(message.kind), message.first_cohort, first_day, *rest)
