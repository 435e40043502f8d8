"""Typed refusals, as a gRPC status or as a message."""

from typing import Any, NoReturn, TypeAlias

import grpc

from collab_core.base.errors import AwayError, ChallengeError, PeerError, Reason, RefusalError
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.transport.same_user import CHALLENGE, value_in

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_KEY = "collab-refusal"
_Code = grpc.StatusCode
_CODES = dict.fromkeys(Reason, _Code.PERMISSION_DENIED) | {
    Reason.MALFORMED: _Code.INVALID_ARGUMENT,
    Reason.TOO_LARGE: _Code.RESOURCE_EXHAUSTED,
    Reason.BUSY: _Code.RESOURCE_EXHAUSTED,
    Reason.NOT_FRESH: _Code.FAILED_PRECONDITION,
    Reason.OTHER_STREAM: _Code.FAILED_PRECONDITION,
    Reason.UNKNOWN_BLOB: _Code.NOT_FOUND,
    Reason.FAILED: _Code.INTERNAL,
}
_REASONS = {reason: pb.Reason.Value(f"REASON_{reason.name}") for reason in Reason}
# gRPC reports a connection that breaks in mid-call under any of these.
_AWAY = {_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED}


async def abort(context: Context, refusal: RefusalError) -> NoReturn:
    metadata = [(_KEY, refusal.reason.name)]
    if isinstance(refusal, ChallengeError):
        metadata.append((CHALLENGE, refusal.challenge))
    await context.abort(_CODES[refusal.reason], str(refusal), tuple(metadata))


def from_status(error: grpc.aio.AioRpcError) -> Exception:
    code, details = error.code(), error.details() or ""
    if challenge := value_in(error.trailing_metadata(), CHALLENGE):
        return ChallengeError(details, challenge)
    if (name := value_in(error.trailing_metadata(), _KEY)) in Reason.__members__:
        return RefusalError(Reason[name], details)
    if code in _AWAY:
        return AwayError()
    if code is _Code.UNIMPLEMENTED:
        return PeerError("is not the collab-pac service that was expected. Check the address.")
    return RefusalError(Reason.FAILED, details)  # from gRPC itself


def encode_refusal(refusal: RefusalError) -> pb.Refusal:
    return pb.Refusal(reason=_REASONS[refusal.reason], message=str(refusal))


def decode_refusal(message: pb.Refusal) -> RefusalError:
    reasons = {code: reason for reason, code in _REASONS.items()}
    return RefusalError(reasons.get(message.reason, Reason.FAILED), message.message)
