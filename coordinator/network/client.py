"""Calls to one node, each with a deadline, and repeated while the node is away."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from collab_core.base.errors import (
    AwayError,
    InputError,
    PeerError,
    Reason,
    RefusalError,
    UnreachableError,
    WaitingError,
)
from collab_core.data.rows import Rows
from collab_core.protocol.codec import chunk_bytes, malformed, parse, pieces
from collab_core.protocol.description import REVISION, Description, decode_description
from collab_core.protocol.labels import (
    AskLabels,
    LabelProgress,
    decode_progress,
    encode_label_request,
)
from collab_core.protocol.model_codec import model_bytes
from collab_core.protocol.policy import MAX_MODEL_BYTES
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import RowAssembler, Sample, decode_rows
from collab_core.protocol.score import Counts, Score, decode_counts
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.sums.registry import decode_summary, encode_sum_request
from collab_core.protocol.usage import RunUsage, Usage, decode_usage
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.run.listener import Listener
from coordinator.network.link import Link, Receive

_RETRY_SECONDS = 0.2
_PATIENT_SECONDS = 3  # before telling the user that we are waiting
_MAX_MODEL_LOADS = 3
_LONGEST_PAUSE = 30  # seconds between asking whether labels have come

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Message)


class NodeClient:
    """Our end of the calls to one node. It may repeat any: the node counts each row once.

    Every reply is checked here, against its request and the site's description.
    """

    _site: Description  # once it has described itself

    def __init__(self, link: Link, timeout: float, listener: Listener) -> None:
        self.link = link
        self.labels: LabelProgress | None = None  # as the node last gave them
        self._timeout, self._warn, self._announce = timeout, listener.warn, listener.announce
        self._loaded_model = ""
        self._deadline = 0.0

    def __str__(self) -> str:
        return f"{self.link.name} ({self.link.place})" if self.link.name else self.link.place

    async def describe(self) -> Description:
        async def call() -> Description:
            request = pb.DescribeRequest(revision=REVISION).SerializeToString()
            return decode_description(await self._one("Describe", [request], pb.Description))

        site = await self._persist(call)
        if self.link.name not in (None, site.name):
            raise PeerError(
                f"{self} has the wrong name: it calls itself {site.name!r}. Check the address, and "
                "the node's --name."
            )
        self.link.name, self._site = site.name, site
        return site

    async def ask(self, request: Request | Usage) -> Any:
        if isinstance(request, Usage):
            return await self._persist(lambda: self._usage(request))
        if isinstance(request.query, AskLabels):
            return await self._wait_for_labels(request, request.query)
        calls: dict[str, Callable[[Request, Any], Awaitable[Any]]]
        calls = {"Sample": self._sample, "Score": self._score, "Summarize": self._summarize}
        return await self._persist(lambda: calls[request.query.rpc](request, request.query))

    async def _sample(self, request: Request, query: Sample) -> Rows:
        message = pb.SampleRequest(range=request.encode_range()).SerializeToString()
        rows = RowAssembler(len(request.span))

        def receive(chunk: bytes) -> None:
            part = decode_rows(parse(pb.RowChunk, chunk))
            query.check_reply(part, self._site)
            rows.add(part)

        await self._call("Sample", [message], receive)
        return rows.rows()

    async def _score(self, request: Request, query: Score) -> Counts:
        message = pb.ScoreRequest(
            range=request.encode_range(),
            model_sha256=query.model.sha256,
            certifying=query.certifying,
            positive=query.positive,
            partitions=map(model_bytes, query.partitions),
        ).SerializeToString()
        for _ in range(_MAX_MODEL_LOADS):
            if self._loaded_model != query.model.sha256:
                await self._one("LoadModel", self._pieces(model_bytes(query.model)), pb.LoadedModel)
                self._loaded_model = query.model.sha256
            try:
                reply = await self._one("Score", [message], pb.Counts)
            except RefusalError as refusal:
                if refusal.reason is not Reason.UNKNOWN_MODEL:
                    raise
                self._loaded_model = ""  # the node restarted, or made room for another model
            else:
                counts = decode_counts(reply, len(request.span))
                query.check_reply(counts, self._site)
                return counts
        raise InputError("It keeps losing the model. Run the same collab-pac version at both ends.")

    async def _summarize(self, request: Request, query: SumQuery[Any]) -> Any:
        message, data = encode_sum_request(request, query).SerializeToString(), bytearray()

        def receive(piece: bytes) -> None:
            data.extend(parse(pb.Piece, piece).data)
            if len(data) > MAX_MODEL_BYTES:
                raise malformed("it is too long")

        await self._call("Summarize", self._pieces(message), receive)
        summed = decode_summary(query, parse(pb.Summary, bytes(data)), len(request.span))
        if summed.value is not None:
            query.check_reply(summed.value, self._site)
        return summed

    async def _wait_for_labels(self, request: Request, query: AskLabels) -> LabelProgress:
        parts = self._pieces(encode_label_request(request, query).SerializeToString())

        async def call() -> LabelProgress:
            reply = await self._one("Label", parts, pb.LabelProgress)
            self.labels = decode_progress(reply, request.span)
            return self.labels

        started, told = time.monotonic(), 0
        while (progress := await self._persist(call)).owed:
            later = (
                f", and about {query.to_come:,} more are likely to follow" if query.to_come else ""
            )
            news = f"{self._site.name} owes {progress.owed:,} label(s){later}."
            if (waited := time.monotonic() - started) >= self._timeout:
                raise WaitingError(news)
            if progress.owed != told:
                self._announce(f"{news} Waiting up to {self._timeout - waited:.0f} s.")
            told, pause = progress.owed, min(waited / 10, _LONGEST_PAUSE, self._timeout - waited)
            await asyncio.sleep(max(_RETRY_SECONDS, pause))
        return progress

    async def _usage(self, query: Usage) -> RunUsage:
        request = pb.UsageRequest(run_id=query.run_id).SerializeToString()
        return decode_usage(await self._one("Usage", [request], pb.RunUsage))

    async def _one(self, method: str, requests: Sequence[bytes], kind: type[_M]) -> _M:
        replies: list[bytes] = []

        def receive(reply: bytes) -> None:
            if replies:
                raise malformed("it comes more than once")
            replies.append(reply)

        await self._call(method, requests, receive)
        return parse(kind, b"".join(replies))

    def _pieces(self, data: bytes) -> list[bytes]:
        return pieces(data, chunk_bytes(self._site.limits.max_message_bytes))

    def _call(self, method: str, requests: Sequence[bytes], receive: Receive) -> Awaitable[None]:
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
