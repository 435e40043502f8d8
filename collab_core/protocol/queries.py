"""What a coordinator may ask about a site's rows."""

import hashlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from collab_core.data.letter_case import LetterCase
from collab_core.models.model import Model
from collab_core.protocol.policy import ShareLevel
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
    def levels(self) -> set[ShareLevel]:
        """The share levels that answer it."""
        return set(ShareLevel)

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint()

    def models(self) -> list[Model]:
        """Those that it runs on the rows, which must have their columns."""
        return []


@dataclass(frozen=True)
class Request:
    """A query about the rows at some positions of a site's stream, on behalf of a run."""

    run_id: str
    stream_id: str
    span: range
    query: Query[Any]
    case: LetterCase = LetterCase.MATCHED  # how the site is to read its own names

    @classmethod
    def about(cls, rows: pb.Range, query: Query[Any]) -> "Request":
        span = range(rows.start, rows.stop)
        return cls(rows.run_id, rows.stream_id, span, query, LetterCase(rows.ignore_case))

    @property
    def fingerprint(self) -> Fingerprint:
        """It has the hash that the query's model will have when it is saved."""
        exact_hash, detail = self.query.fingerprint
        return Fingerprint(self.case.model_hash(exact_hash), detail)

    def encode_range(self) -> pb.Range:
        return pb.Range(
            run_id=self.run_id,
            stream_id=self.stream_id,
            start=self.span.start,
            stop=self.span.stop,
            ignore_case=self.case.is_ignored,
        )


# Requests to several sites, which are sent at once: one round trip.
Wave: TypeAlias = Sequence[tuple[str, Request | AboutRun]]
# Work that does no I/O: it yields waves, and is sent the replies to each, in the same order.
Steps: TypeAlias = Generator[Wave, Sequence[Any], _T]


def digest(value: object) -> str:
    return "" if value is None else hashlib.sha256(repr(value).encode()).hexdigest()[:16]
