"""What a coordinator may ask about a site's rows."""

import hashlib
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

from collab_core.models.model import Model
from collab_core.protocol.policy import Share
from collab_core.protocol.usage import AboutRun, Action
from collab_core.protocol.v1 import node_pb2 as pb

_T = TypeVar("_T")
_Reply_co = TypeVar("_Reply_co", covariant=True)


class Fingerprint(NamedTuple):
    """What tells two queries on the same rows apart. Ledgers and journals store it."""

    model_sha256: str = ""
    detail: str = ""


class Query(Generic[_Reply_co]):
    """A question about some rows, with the type of its reply."""

    action: Action

    @property
    def levels(self) -> set[Share]:
        """The share levels that answer it."""
        return set(Share)

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint()

    def models(self) -> list[Model]:
        """Those that it runs on the rows, which must have their columns."""
        return []

    def ignoring_case(self) -> Self:
        """The same query, taking all the spellings of a name or value as one."""
        return self


@dataclass(frozen=True)
class Request:
    """A query about the rows at some positions of a site's stream, on behalf of a run."""

    run_id: str
    stream_id: str
    span: range
    query: Query[Any]

    @classmethod
    def about(cls, rows: pb.Range, query: Query[Any]) -> "Request":
        return cls(rows.run_id, rows.stream_id, range(rows.start, rows.stop), query)

    def encode_range(self) -> pb.Range:
        start, stop = self.span.start, self.span.stop
        return pb.Range(run_id=self.run_id, stream_id=self.stream_id, start=start, stop=stop)


# Requests to several sites, which are sent at once: one round trip.
Wave: TypeAlias = Sequence[tuple[str, Request | AboutRun]]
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
