"""A player's calls as bytes: decode, answer off the event loop, encode.

A node that listens and one that dials out both answer through a `NodeService`.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.protocol.codec import chunk_bytes, malformed, parse
from collab_core.protocol.description import REVISION, check_revisions, encode_description
from collab_core.protocol.labels import AskLabels, encode_progress
from collab_core.protocol.model_codec import model_from
from collab_core.protocol.policy import MAX_MODEL_BYTES
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample, encode_rows
from collab_core.protocol.scope import Scope
from collab_core.protocol.statistics.statistic import Statistic
from collab_core.protocol.sums import Roster, Sum, decode_statistic, decode_sum, encode_cells
from collab_core.protocol.usage import AboutRun, Finish, Join, Select, Usage, encode_usage
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.watch import Watch
from collab_core.protocol.weighing import Weigh
from collab_core.site.player import Player
from player_node.serving.activity import Activity
from player_node.serving.blobs import Blobs

SERVICE = pb.DESCRIPTOR.services_by_name["Node"]

_QUICK_WORK = 20_000  # a test this small takes less time than handing it to a thread
_log = logging.getLogger(__name__)


class NodeService:
    """The Node service over raw bytes, so that a request which does not parse is refused too."""

    def __init__(
        self,
        player: Player,
        blobs: Blobs | None = None,
        note_refusal: Callable[[str, str, RefusalError], None] = lambda *_: None,
    ) -> None:
        self.player = player
        self.activity = Activity()
        self.catch_up: Callable[[], None] = lambda: None  # with a new export, if one is there
        self._blobs = blobs or Blobs()
        self._note_refusal = note_refusal
        self._chunk_bytes = chunk_bytes(player.policy.max_message_bytes)
        self._calls = 0
        self._methods: dict[str, Callable[[bytes, str], Awaitable[Iterable[bytes]]]] = {
            "Describe": self._describe,
            "Select": self._select,
            "Watch": self._watch,
            "Sample": self._sample,
            "Sum": self._sum,
            "Load": self._load,
            "Join": self._join,
            "Usage": self._usage,
            "Finish": self._finish,
            "Label": self._label,
        }

    async def answer(
        self, method: str, request: bytes | AsyncIterable[bytes], who: str
    ) -> AsyncGenerator[bytes]:
        """The reply's messages. It raises only RefusalError, whose text may leave the site."""
        with self._call(method, who):
            for reply in await self._replies(method, request, who):
                yield reply  # each is quick to make, and sending it lets other calls in

    async def answer_once(
        self, method: str, request: bytes | AsyncIterable[bytes], who: str
    ) -> bytes:
        """The same for a reply of one message, without the cost of an asynchronous generator."""
        with self._call(method, who):
            return b"".join(await self._replies(method, request, who))

    def refusal(self, error: Exception, method: str, who: str) -> RefusalError:
        if isinstance(error, RefusalError):
            refusal = error
        elif isinstance(error, InputError):
            refusal = RefusalError(Reason.MALFORMED, str(error))
        else:  # its text could quote a cell
            _log.error("A request failed", exc_info=error)
            remedy = "The node failed to answer. Ask its owner to read its log."
            refusal = RefusalError(Reason.FAILED, remedy)
        if refusal.reason not in (Reason.UNKNOWN_BLOB, Reason.BUSY):  # part of normal work
            with suppress(Exception):  # a full disk must not turn a refusal into a leak
                self._note_refusal(who, method[:40], refusal)
        return refusal

    @contextmanager
    def _call(self, method: str, who: str) -> Iterator[None]:
        self._calls += 1
        try:
            if self._calls > self.player.policy.max_concurrent:
                raise RefusalError(Reason.BUSY, "This node has too many calls at once. Ask again.")
            yield
        except Exception as error:
            raise self.refusal(error, method, who) from None
        finally:
            self._calls -= 1

    async def _replies(
        self, method: str, request: bytes | AsyncIterable[bytes], who: str
    ) -> Iterable[bytes]:
        if method not in self._methods:
            raise malformed("it calls a method that this node lacks")
        data = request if isinstance(request, bytes) else await _joined(request)
        return await self._methods[method](data, who)

    def _answer(self, request: Request | AboutRun, who: str) -> Any:
        reply = self.player.answer(request, who)
        self.activity.note(request)
        return reply

    async def _describe(self, data: bytes, _: str) -> list[bytes]:
        check_revisions(REVISION, parse(pb.DescribeRequest, data).revision)
        await asyncio.to_thread(self.catch_up)
        site = await asyncio.to_thread(lambda: self.player.description)
        return [encode_description(site).SerializeToString()]

    async def _select(self, data: bytes, who: str) -> list[bytes]:
        message = parse(pb.SelectRequest, data)
        request = Select(message.run_id, Scope.decode(message.scope))
        site = await asyncio.to_thread(self._answer, request, who)
        return [encode_description(site).SerializeToString()]

    async def _watch(self, data: bytes, who: str) -> list[bytes]:
        request = Watch.decode(parse(pb.WatchRequest, data))
        agenda = await asyncio.to_thread(self._answer, request, who)
        return [agenda.encode().SerializeToString()]

    async def _sample(self, data: bytes, who: str) -> Iterable[bytes]:
        message = parse(pb.SampleRequest, data)
        request = Request.about(message.range, Sample(tuple(message.columns)))
        rows = await asyncio.to_thread(self._answer, request, who)
        return encode_rows(rows, self._chunk_bytes)

    async def _load(self, data: bytes, _: str) -> list[bytes]:
        self._blobs.put(data)
        return [pb.Done().SerializeToString()]

    async def _sum(self, data: bytes, who: str) -> list[bytes]:
        message = parse(pb.SumRequest, data)
        model, statistic = self._blobs.get(message.model), self._blobs.get(message.statistic)
        roster = self._blobs.get(message.roster) if message.HasField("roster") else b""

        def decoded() -> tuple[Request, Sum]:
            query = decode_sum(message, _statistic(model, statistic), _roster(roster))
            return Request.about(message.range, query), query

        # A test names its model by hash once the node has decoded it.
        is_known = message.model.HasField("sha256") and message.statistic.HasField("sha256")
        request, query = decoded() if is_known else await asyncio.to_thread(decoded)
        rows = request.span.stop - request.span.start + query.statistic.size
        if rows * query.statistic.work_per_row < _QUICK_WORK and not query.scale:
            cells = self._answer(request, who)
        else:
            cells = await asyncio.to_thread(self._answer, request, who)
        return [pb.Cells(data=encode_cells(cells)).SerializeToString()]

    async def _join(self, data: bytes, who: str) -> list[bytes]:
        key = await self._about_run(Join, data, who)
        return [pb.RunKey(**key._asdict()).SerializeToString()]

    async def _usage(self, data: bytes, who: str) -> list[bytes]:
        return [encode_usage(await self._about_run(Usage, data, who)).SerializeToString()]

    async def _finish(self, data: bytes, who: str) -> list[bytes]:
        await self._about_run(Finish, data, who)
        return [pb.Done().SerializeToString()]

    async def _about_run(self, kind: type[AboutRun], data: bytes, who: str) -> Any:
        request = kind(parse(pb.RunRequest, data).run_id)
        return await asyncio.to_thread(self._answer, request, who)

    async def _label(self, data: bytes, who: str) -> list[bytes]:
        def work() -> list[bytes]:
            message = parse(pb.LabelRequest, data)
            kind = Weigh if message.HasField("weighing") else AskLabels
            request = Request.about(message.range, kind.decode(message))
            return [encode_progress(self._answer(request, who)).SerializeToString()]

        return await asyncio.to_thread(work)


# Sites in one process are asked the same, and a test or a fit asks about one model many times.
_model = lru_cache(maxsize=8)(model_from)


@lru_cache(maxsize=8)
def _statistic(model: bytes, statistic: bytes) -> Statistic:
    return decode_statistic(_model(model), statistic)


@lru_cache(maxsize=2)
def _roster(roster: bytes) -> Roster | None:
    return Roster.decode(roster) if roster else None


async def _joined(parts: AsyncIterable[bytes]) -> bytes:
    data = bytearray()
    async for piece in parts:
        data += parse(pb.Piece, piece).data
        if len(data) > MAX_MODEL_BYTES:
            raise RefusalError(
                Reason.TOO_LARGE,
                f"The model is over {MAX_MODEL_BYTES // 2**20} MiB. Send a smaller one.",
            )
    return bytes(data)
