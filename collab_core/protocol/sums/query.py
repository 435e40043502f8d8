"""What every query for a sum has."""

from abc import abstractmethod
from typing import Any, ClassVar, Self, TypeVar

from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Query
from collab_core.protocol.usage import Action

_Reply = TypeVar("_Reply")


class SumQuery(Query[_Reply]):
    """A query that a `summaries` site answers. It owns its computation, fingerprint and codec."""

    rpc, action, share = "Summarize", Action.SUM, Share.SUMMARIES
    field: ClassVar[str]  # its name in both the SumRequest and the Summary of node.proto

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
