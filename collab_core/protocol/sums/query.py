"""What every query for a sum has, and the reply that says which rows it covers."""

import sys
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

from collab_core.protocol.codec import malformed
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Query
from collab_core.protocol.usage import Action

ROWS_AN_INPUT = 3  # the fewest that a sum over inputs may have
ROUNDING = 1e-9  # how far, for each row, arithmetic may carry a sum past its bounds
_Reply = TypeVar("_Reply")


@dataclass(frozen=True)
class Summed(Generic[_Reply]):
    """A site's answer about a span of rows. `value` is None if its floors let nothing be summed."""

    value: _Reply | None
    span: int
    rows: int  # that are in the sum
    room: int = sys.maxsize  # how many more numbers may ever be sent about these rows
    next_stop: int = 0  # the position that a span must reach, to hold another batch

    def __len__(self) -> int:
        return self.span

    @property
    def payload_bytes(self) -> int:
        return getattr(self.value, "payload_bytes", 0)


class SumQuery(Query[_Reply]):
    """A query for a sum. It owns its computation, fingerprint and codec."""

    rpc, action = "Summarize", Action.SUM
    share: ClassVar[Share | None] = Share.SUMMARIES
    field: ClassVar[str]  # its name in both the SumRequest and the Summary of node.proto
    by_batch: ClassVar[bool] = True  # each batch is summed alone, and the replies are added up

    @property
    def equations(self) -> int:
        """How many numbers of its reply are exact functions of the cells, and new at each point."""
        return 0

    @property
    def width(self) -> int:
        """The inputs that those are sums of."""
        return 0

    @property
    def matrix_inputs(self) -> frozenset[str]:
        """The inputs whose second moments it asks for."""
        return frozenset()

    def may_cover(self, rows: int, span: int) -> bool:
        """Whether a site may sum so many of a span's rows. Its floors can leave any out."""
        return rows <= span

    def stretched(self, reply: _Reply | None, rows: int, commonest: str) -> _Reply:
        """For an older coordinator: as if so many rows were summed, and with nothing new."""
        raise malformed("it asks for a sum that its revision does not have")

    @abstractmethod
    def encode(self) -> Any: ...

    @classmethod
    @abstractmethod
    def decode(cls, message: Any) -> Self: ...

    @abstractmethod
    def encode_reply(self, reply: _Reply) -> Any: ...

    @abstractmethod
    def decode_reply(self, message: Any, rows: int) -> _Reply:
        """Raises InputError unless it could answer this query about so many rows."""
