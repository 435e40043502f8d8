"""What a coordinator may ask about a site's rows."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from collab_core.data.rows import Floats, Rows
from collab_core.data.seeds import generator
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share
from collab_core.protocol.usage import Action, Usage
from collab_core.protocol.v1 import node_pb2 as pb

_T = TypeVar("_T")
_Reply_co = TypeVar("_Reply_co", covariant=True)


class Fingerprint(NamedTuple):
    """What tells two queries on the same rows apart. Ledgers and journals store it."""

    model_sha256: str = ""
    detail: str = ""


class Floors:
    """What may go into a sum over some rows. These allow everything; a site has stricter ones."""

    minimum = 1  # rows in any part of a sum
    allows_matrix = True  # of second moments
    suppressed: Collection[str] = ()  # columns of which some cells are hidden
    hidden: Collection[str] = ()  # and those of which all are

    def cleaned(self, rows: Rows) -> Rows:
        """With no count of a class, a category or a gap under the floor."""
        return rows

    def inputs(self, rows: Rows, model: Model, centre: Floats) -> Floats:
        """A model's inputs, as they may be summed. A hidden one is at its centre."""
        return model.inputs(rows.features)

    def generator(self, purpose: str) -> np.random.Generator:
        """Chance that is the same for a repeated request, and at a site is its secret."""
        return generator(0, purpose)


class Query(ABC, Generic[_Reply_co]):
    """A function of some rows. Its reply has a `len`, in rows, and a size in `payload_bytes`."""

    rpc: ClassVar[str]  # the method of the Node service that carries it
    action: ClassVar[Action]
    share: ClassVar[Share | None] = None  # the level that answers it, unless all do
    rows_at_once: ClassVar[int | None] = None  # if replies about parts of the rows add up

    @abstractmethod
    def compute(self, rows: Rows, floors: Floors) -> _Reply_co: ...

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint()

    def models(self) -> list[Model]:
        """Those that it runs on the rows, which must have their columns."""
        return []

    def ignoring_case(self) -> Self:
        """The same query, taking all the spellings of a name or value as one."""
        return self

    def check_reply(self, reply: Any, site: Description) -> None:
        """Raises InputError if a decoded reply contradicts what its site declared."""


@dataclass(frozen=True)
class Request:
    """A query about the rows at some positions of a site's stream, on behalf of a run."""

    run_id: str
    stream_id: str
    span: range
    query: Query[Any]
    knows_batches: bool = True  # an older coordinator expects every row of its span to be summed

    @classmethod
    def about(cls, rows: pb.Range, query: Query[Any]) -> "Request":
        return cls(rows.run_id, rows.stream_id, range(rows.start, rows.stop), query)

    def encode_range(self) -> pb.Range:
        start, stop = self.span.start, self.span.stop
        return pb.Range(run_id=self.run_id, stream_id=self.stream_id, start=start, stop=stop)


# Requests to several sites, which are sent at once: one round trip.
Wave: TypeAlias = Sequence[tuple[str, Request | Usage]]
# Work that does no I/O: it yields waves, and is sent the replies to each, in the same order.
Steps: TypeAlias = Generator[Wave, Sequence[Any], _T]


def digest(value: object) -> str:
    return "" if value is None else hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def merged(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """With the values under one key added up."""
    sums: dict[str, Any] = {}
    for key, value in pairs:
        sums[key] = sums[key] + value if key in sums else value
    return sums
