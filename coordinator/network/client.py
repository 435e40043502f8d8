"""Calls to one node, each with a deadline, and repeated while the node is away."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import TypeVar

from google.protobuf.message import Message

from collab_core.base.errors import (
    AwayError,
    InputError,
    PeerError,
    Reason,
    RefusalError,
    UnreachableError,
)
from collab_core.data.rows import Rows
from collab_core.models.model import Model
from collab_core.protocol import codec, sums_codec
from collab_core.protocol.description import Description
from collab_core.protocol.model_codec import encode_model
from collab_core.protocol.policy import MAX_MODEL_BYTES
from collab_core.protocol.queries import (
    Counts,
    Query,
    Reply,
    RunUsage,
    Sample,
    Score,
    Sum,
    Summary,
    Usage,
)
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.transport.channels import CHUNK_BYTES, chunk_bytes
from coordinator.network.link import Link

_RETRY_SECONDS = 0.2
_PATIENT_SECONDS = 3  # before telling the user that we are waiting
_MAX_MODEL_LOADS = 3

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Message)


class NodeClient:
    """Repeats are safe: a request names its rows, and the node counts each row once."""

    def __init__(self, link: Link, timeout: float, warn: Callable[[str], None]) -> None:
        self.link = link
        self._timeout, self._warn = timeout, warn
        self._chunk_bytes = CHUNK_BYTES
        self._loaded_model = ""
        self._deadline = 0.0

    def __str__(self) -> str:
        return f"{self.link.name} ({self.link.place})" if self.link.name else self.link.place

    async def describe(self) -> Description:
        async def call() -> Description:
            return codec.decode_description(await self._one("Describe", [b""], pb.Description))

        site = await self._persist(call)
        if self.link.name not in (None, site.name):
            raise PeerError(
                f"{self} has the wrong name: it calls itself {site.name!r}. Check the address, and "
                "the node's --name."
            )
        self.link.name, self._chunk_bytes = site.name, chunk_bytes(site.limits.max_message_bytes)
        return site

    async def ask(self, query: Query) -> Reply:
        match query:
            case Sample():
                return await self._persist(lambda: self._sample(query))
            case Score():
                return await self._persist(lambda: self._score(query))
            case Usage():
                return await self._persist(lambda: self._usage(query))
            case _:
                return await self._persist(lambda: self._sum(query))

    async def _sample(self, query: Sample) -> Rows:
        request = pb.SampleRequest(range=codec.encode_range(query)).SerializeToString()
        rows = codec.RowAssembler(len(query.span))
        await self._call(
            "Sample", [request], lambda c: rows.add(codec.decode_rows(codec.parse(pb.RowChunk, c)))
        )
        return rows.rows()

    async def _score(self, query: Score) -> Counts:
        request = pb.ScoreRequest(
            range=codec.encode_range(query),
            model_sha256=query.model.sha256,
            certifying=query.certifying,
            positive=query.positive,
        ).SerializeToString()
        for _ in range(_MAX_MODEL_LOADS):
            if self._loaded_model != query.model.sha256:
                await self._one(
                    "LoadModel", _pieces(query.model, self._chunk_bytes), pb.LoadedModel
                )
                self._loaded_model = query.model.sha256
            try:
                return codec.decode_counts(await self._one("Score", [request], pb.Counts))
            except RefusalError as refusal:
                if refusal.reason is not Reason.UNKNOWN_MODEL:
                    raise
                self._loaded_model = ""  # the node restarted, or made room for another model
        raise InputError("It keeps losing the model. Run the same collab-pac version at both ends.")

    async def _sum(self, query: Sum) -> Summary:
        request, data = sums_codec.encode_request(query).SerializeToString(), bytearray()

        def receive(piece: bytes) -> None:
            data.extend(codec.parse(pb.Piece, piece).data)
            if len(data) > MAX_MODEL_BYTES:
                raise codec.malformed("it is too long")

        await self._call("Summarize", codec.pieces(request, self._chunk_bytes), receive)
        return sums_codec.decode_summary(codec.parse(pb.Summary, bytes(data)), query)

    async def _usage(self, query: Usage) -> RunUsage:
        request = pb.UsageRequest(run_id=query.run_id).SerializeToString()
        return codec.decode_usage(await self._one("Usage", [request], pb.RunUsage))

    async def _one(self, method: str, requests: Sequence[bytes], kind: type[_M]) -> _M:
        replies: list[bytes] = []
        await self._call(method, requests, replies.append)
        return codec.parse(kind, b"".join(replies))

    def _call(
        self, method: str, requests: Sequence[bytes], receive: Callable[[bytes], None]
    ) -> Awaitable[None]:
        return self.link.call(
            method, requests, receive, max(0.01, self._deadline - time.monotonic())
        )

    async def _persist(self, call: Callable[[], Awaitable[_T]]) -> _T:
        self._deadline, cause = time.monotonic() + self._timeout, ""
        waiting = f"{self} is not answering. Waiting up to {self._timeout:g} s in all."
        notice = asyncio.get_running_loop().call_later(_PATIENT_SECONDS, self._warn, waiting)
        if self._timeout < _PATIENT_SECONDS + 1:
            notice.cancel()
        try:
            while time.monotonic() < self._deadline:
                try:
                    return await call()
                except AwayError as away:
                    cause = str(away) or cause
                except InputError as error:
                    raise PeerError(f"{self} sent a bad reply. {error}") from None
                except PeerError as error:
                    raise PeerError(f"{self} {error}") from None
                except RefusalError as refusal:
                    if refusal.reason is not Reason.BUSY:
                        raise PeerError(f"{self} refused a request. {refusal}") from None
                    cause = "it is busy"
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            notice.cancel()
        raise UnreachableError(
            [self.link.name or self.link.place], f"{self} [{cause}]" if cause else str(self)
        )


@lru_cache(maxsize=4)  # one model usually goes to many nodes
def _pieces(model: Model, size: int) -> list[bytes]:
    return codec.pieces(encode_model(model).SerializeToString(), size)
