"""The sums that this version knows, and the messages that carry any of them."""

from dataclasses import replace
from typing import Any

from collab_core.protocol.codec import malformed
from collab_core.protocol.description import REVISION
from collab_core.protocol.queries import Request
from collab_core.protocol.sums.derivatives import SumDerivatives
from collab_core.protocol.sums.held_out import SumHeldOut
from collab_core.protocol.sums.leaves import SumLeaves, SumThresholds
from collab_core.protocol.sums.moments import SumMoments
from collab_core.protocol.sums.noisy import NoisyLeafSums, NoisyMargins, NoisyScore
from collab_core.protocol.sums.query import Summed, SumQuery
from collab_core.protocol.sums.shapes import ProposeShapes
from collab_core.protocol.sums.validation import Validate
from collab_core.protocol.v1 import node_pb2 as pb

_FURTHEST_STOP = 2**53  # plans are made in floating point
SUMS: list[type[SumQuery[Any]]] = [
    SumMoments,
    SumDerivatives,
    SumHeldOut,
    ProposeShapes,
    SumLeaves,
    SumThresholds,
    NoisyScore,
    NoisyLeafSums,
    NoisyMargins,
    Validate,
]


def encode_sum_request(request: Request, query: SumQuery[Any]) -> pb.SumRequest:
    return pb.SumRequest(
        range=request.encode_range(), revision=REVISION, **{query.field: query.encode()}
    )


def decode_sum_request(message: pb.SumRequest) -> Request:
    for kind in SUMS:
        if kind.field == message.WhichOneof("sum"):
            request = Request.about(message.range, kind.decode(getattr(message, kind.field)))
            return replace(request, knows_batches=message.revision > 1)
    raise malformed("it asks for no sum that this version knows")


def encode_summary(query: SumQuery[Any], reply: Summed[Any]) -> pb.Summary:
    coverage = pb.Coverage(rows=reply.rows, room=reply.room, next_stop=reply.next_stop)
    value = {} if reply.value is None else {query.field: query.encode_reply(reply.value)}
    return pb.Summary(coverage=coverage, **value)


def decode_summary(query: SumQuery[Any], message: pb.Summary, span: int) -> Summed[Any]:
    summed: Summed[Any] = Summed(None, span, span)
    if message.HasField("coverage"):
        found = message.coverage
        summed = Summed(None, span, found.rows, found.room, found.next_stop)
    if not query.may_cover(summed.rows, span):
        raise malformed(f"it sums {summed.rows:,} rows, and was asked about {span:,}")
    if summed.next_stop > _FURTHEST_STOP:
        raise malformed("its next batch lies beyond any table")
    if message.WhichOneof("sum") != (query.field if summed.rows else None):
        raise malformed("it is not the sum that was asked for")
    if not summed.rows:
        return summed
    return replace(summed, value=query.decode_reply(getattr(message, query.field), summed.rows))
