"""The sums that this version knows, and the messages that carry any of them."""

from typing import Any

from collab_core.protocol.codec import malformed
from collab_core.protocol.queries import Request
from collab_core.protocol.sums.derivatives import SumDerivatives
from collab_core.protocol.sums.held_out import SumHeldOut
from collab_core.protocol.sums.moments import SumMoments
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.v1 import node_pb2 as pb

SUMS: list[type[SumQuery[Any]]] = [SumMoments, SumDerivatives, SumHeldOut]


def encode_sum_request(request: Request, query: SumQuery[Any]) -> pb.SumRequest:
    return pb.SumRequest(range=request.encode_range(), **{query.field: query.encode()})


def decode_sum_query(message: pb.SumRequest) -> SumQuery[Any]:
    for kind in SUMS:
        if kind.field == message.WhichOneof("sum"):
            return kind.decode(getattr(message, kind.field))
    raise malformed("it asks for no sum that this version knows")


def encode_summary(query: SumQuery[Any], reply: Any) -> pb.Summary:
    return pb.Summary(**{query.field: query.encode_reply(reply)})


def decode_summary(query: SumQuery[Any], message: pb.Summary, rows: int) -> Any:
    if message.WhichOneof("sum") != query.field:
        raise malformed("it is not the sum that was asked for")
    return query.decode_reply(getattr(message, query.field), rows)
