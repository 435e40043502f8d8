"""The large parts of requests that a node has been sent, so that a request can name them again."""

from collections import OrderedDict

from collab_core.base.errors import Reason, RefusalError
from collab_core.protocol.codec import blob_hash
from collab_core.protocol.policy import MAX_MODEL_BYTES
from collab_core.protocol.v1 import node_pb2 as pb

_MAX_BYTES = 2 * MAX_MODEL_BYTES
_MAX_BLOBS = 512


class Blobs:
    """The most recently used ones. Sites in one process share them."""

    def __init__(self) -> None:
        self._blobs: OrderedDict[bytes, bytes] = OrderedDict()
        self._held = 0

    def put(self, data: bytes) -> bytes:
        """Gives its hash."""
        if (sha256 := blob_hash(data)) not in self._blobs:
            self._blobs[sha256] = data
            self._held += len(data)
        self._blobs.move_to_end(sha256)
        while len(self._blobs) > _MAX_BLOBS or self._held > _MAX_BYTES:
            self._held -= len(self._blobs.popitem(last=False)[1])
        return sha256

    def get(self, blob: pb.Blob) -> bytes:
        sha256 = blob.sha256 if blob.HasField("sha256") else self.put(blob.data)
        if sha256 not in self._blobs:
            raise RefusalError(
                Reason.UNKNOWN_BLOB,
                "This node does not hold what the request names. Send it again.",
            )
        self._blobs.move_to_end(sha256)
        return self._blobs[sha256]
