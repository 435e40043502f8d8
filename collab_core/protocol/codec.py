"""What all the codecs share. A decoder raises InputError on a malformed message."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from collab_core.base.errors import InputError
from collab_core.protocol.v1 import node_pb2 as pb

CHUNK_BYTES = 2**20

_M = TypeVar("_M", bound=Message)


def parse(kind: type[_M], data: bytes) -> _M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise malformed(f"it is not a {kind.DESCRIPTOR.name}") from None


def chunk_bytes(max_message_bytes: int) -> int:
    return max(1, min(CHUNK_BYTES, max_message_bytes // 4))


def pieces(data: bytes, size: int) -> list[bytes]:
    """Serialized Pieces, which are also ModelChunks. There is always at least one."""
    starts = range(0, len(data) or 1, size)
    return [pb.Piece(data=data[start : start + size]).SerializeToString() for start in starts]


def malformed(problem: str) -> InputError:
    return InputError(
        f"The message is malformed: {problem}. Run the same collab-pac version at both ends."
    )
