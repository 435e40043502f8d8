"""What all the codecs share. A decoder raises InputError on a malformed message."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from collab_core.base.errors import InputError
from collab_core.protocol.v1 import node_pb2 as pb

CHUNK_BYTES = 2**20
MOST_ROWS = 10**9  # at a site: more than a node reads, and few enough to keep a bit for each
LARGEST_CELL = 1e100  # a node reads none that is larger, so that squares stay finite

_M = TypeVar("_M", bound=Message)


def parse(kind: type[_M], data: bytes) -> _M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise malformed(f"it is not a {kind.DESCRIPTOR.name}") from None


@lru_cache(maxsize=16)  # one blob usually goes to many nodes
def blob_hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def chunk_bytes(max_message_bytes: int) -> int:
    return max(1, min(CHUNK_BYTES, max_message_bytes // 4))


def pieces(data: bytes, size: int) -> list[bytes]:
    """Serialized Pieces. There is always at least one."""
    starts = range(0, len(data) or 1, size)
    return [pb.Piece(data=data[start : start + size]).SerializeToString() for start in starts]


def require_distinct(names: Iterable[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise malformed(f"it has the {what} {repeated[0][:40]!r} twice")


def malformed(problem: str) -> InputError:
    return InputError(
        f"The message is malformed: {problem}. Run the same collab-pac version at both ends."
    )
