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
from collab_core.data.rows import Ints, Rows
from collab_core.protocol.codec import blob_hash, chunk_bytes, malformed, parse, pieces
from collab_core.protocol.description import (
    REVISION,
    Description,
    check_revisions,
    decode_description,
)
from collab_core.protocol.labels import (
    LabelProgress,
    LabelQuery,
    decode_progress,
)
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import RowAssembler, Sample, decode_rows
from collab_core.protocol.sums import RunKey, Sum, decode_cells, decode_key, encode_sum
from collab_core.protocol.usage import AboutRun, Join, RunUsage, Select, Usage, decode_usage
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.watch import Agenda, Watch
from collab_core.run.listener import Listener
from coordinator.network.link import Link, Receive

_RETRY_SECONDS = 0.2
_PATIENT_SECONDS = 3  # before telling the user that we are waiting
_MOST_SENDS = 3  # of one request's blobs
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
        self._sent: set[bytes] = set()  # the hashes of the latest request's blobs
        self._deadline = 0.0

    def __str__(self) -> str:
        return f"{self.link.name} ({self.link.place})" if self.link.name else self.link.place

    async def describe(self) -> Description:
        async def call() -> Description:
            request = pb.DescribeRequest(revision=REVISION).SerializeToString()
            reply = await self._one("Describe", [request], pb.Description)
            check_revisions(reply.revision, REVISION)
            return decode_description(reply)

        site = await self._persist(call)
        if self.link.name not in (None, site.name):
            raise PeerError(
                f"{self} has the wrong name: it calls itself {site.name!r}. Check the address, and "
                "the node's --name."
            )
        self.link.name, self._site = site.name, site
        return site

    async def ask(self, request: Request | AboutRun) -> Any:
        if isinstance(request, AboutRun):
            return await self._persist(lambda: self._about_run(request))
        query = request.query
        if isinstance(query, LabelQuery):
            return await self._wait_for_labels(request, query)
        if isinstance(query, Sum):
            return await self._persist(lambda: self._sum(request, query))
        assert isinstance(query, Sample)
        return await self._persist(lambda: self._sample(request, query))

    async def _sample(self, request: Request, query: Sample) -> Rows:
        asked = pb.SampleRequest(range=request.encode_range(), columns=query.columns)
        rows = RowAssembler(len(request.span))

        def receive(chunk: bytes) -> None:
            part = decode_rows(parse(pb.RowChunk, chunk))
            query.check_reply(part, self._site)
            rows.add(part)

        await self._call("Sample", [asked.SerializeToString()], receive)
        return rows.rows()

    async def _sum(self, request: Request, query: Sum) -> Ints:
        statistic, blobs = query.statistic, query.blobs()
        for _ in range(_MOST_SENDS):
            named = {name: await self._blob(data) for name, data in blobs.items()}
            self._sent = set(map(blob_hash, blobs.values()))
            message = encode_sum(request, query, named).SerializeToString()
            try:
                reply = await self._one("Sum", [message], pb.Cells)
            except AwayError:
                self._sent = set()
                raise
            except RefusalError as refusal:
                self._sent = set()  # the node may have restarted, or made room for other blobs
                if refusal.reason is not Reason.UNKNOWN_BLOB:
                    raise
            else:
                cells = decode_cells(reply.data, statistic)
                if query.roster is None:  # a masked reply could be anything
                    site = self._site
                    rows = query.fold.rows_in(len(request.span), site.block, site.name)
                    statistic.check_cells(cells, rows, query.scale)
                return cells
        raise InputError("It keeps losing the model. Run the same collab-pac version at both ends.")

    async def _blob(self, data: bytes) -> pb.Blob:
        """By its hash if the node has it, or else within the request if it fits there."""
        if blob_hash(data) not in self._sent:
            if len(data) <= chunk_bytes(self._site.limits.max_message_bytes):
                return pb.Blob(data=data)
            await self._one("Load", self._pieces(data), pb.Done)
        return pb.Blob(sha256=blob_hash(data))

    async def _wait_for_labels(self, request: Request, query: LabelQuery) -> LabelProgress:
        parts = self._pieces(query.encode(request).SerializeToString())

        async def call() -> LabelProgress:
            reply = await self._one("Label", parts, pb.LabelProgress)
            progress = decode_progress(reply)
            query.check_reply(progress, request.span)
            self.labels = progress
            return progress

        started, told = time.monotonic(), 0
        while (progress := await self._persist(call)).owed:
            later = f", and {query.to_come:,} or more are likely to follow" if query.to_come else ""
            news = f"{self._site.name} owes {progress.owed:,} label(s){later}."
            if (waited := time.monotonic() - started) >= self._timeout:
                raise WaitingError(news)
            if progress.owed != told:
                self._announce(f"{news} Waiting up to {self._timeout - waited:.0f} s.")
            told, pause = progress.owed, min(waited / 10, _LONGEST_PAUSE, self._timeout - waited)
            await asyncio.sleep(max(_RETRY_SECONDS, pause))
        return progress

    async def _about_run(self, about: AboutRun) -> Description | Agenda | RunUsage | RunKey | None:
        if isinstance(about, Select):
            return await self._select(about)
        if isinstance(about, Watch):
            agenda = await self._one("Watch", [about.encode().SerializeToString()], pb.Agenda)
            return Agenda.decode(agenda, about.known)
        request = [pb.RunRequest(run_id=about.run_id).SerializeToString()]
        if isinstance(about, Usage):
            return decode_usage(await self._one("Usage", request, pb.RunUsage))
        if isinstance(about, Join):
            return decode_key(await self._one("Join", request, pb.RunKey))
        await self._one("Finish", request, pb.Done)
        return None

    async def _select(self, select: Select) -> Description:
        request = pb.SelectRequest(run_id=select.run_id, scope=select.scope.encode())
        reply = await self._one("Select", [request.SerializeToString()], pb.Description)
        site, asked = decode_description(reply), select.scope
        is_as_asked = (site.scope.use, site.scope.test_from) == (asked.use, asked.test_from)
        if site.name != self._site.name or not is_as_asked:
            raise malformed("it is about other rows than were asked for")
        self._site = site
        return site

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
