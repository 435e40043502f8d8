"""A player's calls as bytes: decode, answer off the event loop, encode.

A node that listens and one that dials out both answer through a `NodeService`.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.protocol.codec import chunk_bytes, malformed, parse, pieces
from collab_core.protocol.description import encode_description
from collab_core.protocol.labels import decode_label_request, encode_progress
from collab_core.protocol.model_codec import model_from
from collab_core.protocol.policy import MAX_MODEL_BYTES
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample, encode_rows
from collab_core.protocol.score import Score, encode_counts
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.sums.registry import decode_sum_request, encode_summary
from collab_core.protocol.usage import Usage, encode_usage
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.site.player import Player
from player_node.serving.model_cache import ModelCache

SERVICE = pb.DESCRIPTOR.services_by_name["Node"]

_QUICK_WORK = 20_000  # a test this small takes less time than handing it to a thread
_log = logging.getLogger(__name__)


class NodeService:
    """The Node service over raw bytes, so that a request which does not parse is refused too."""

    def __init__(
        self,
        player: Player,
        model_cache: ModelCache | None = None,
        note_refusal: Callable[[str, str, RefusalError], None] = lambda *_: None,
    ) -> None:
        self.player = player
        self._model_cache = model_cache or ModelCache()
        self._note_refusal = note_refusal
        self._chunk_bytes = chunk_bytes(player.policy.max_message_bytes)
        self._calls = 0
        self._methods: dict[str, Callable[[bytes, str], Awaitable[Iterable[bytes]]]] = {
            "Describe": self._describe,
            "Sample": self._sample,
            "LoadModel": self._load_model,
            "Score": self._score,
            "Usage": self._usage,
            "Summarize": self._summarize,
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
        if refusal.reason not in (Reason.UNKNOWN_MODEL, Reason.BUSY):  # part of normal work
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

    async def _describe(self, data: bytes, _: str) -> list[bytes]:
        site = self.player.described_to(parse(pb.DescribeRequest, data).revision)
        return [encode_description(site).SerializeToString()]

    async def _sample(self, data: bytes, who: str) -> Iterable[bytes]:
        request = Request.about(parse(pb.SampleRequest, data).range, Sample())
        rows = await asyncio.to_thread(self.player.answer, request, who)
        return encode_rows(rows, self._chunk_bytes)

    async def _load_model(self, data: bytes, _: str) -> list[bytes]:
        model = await asyncio.to_thread(model_from, data)
        self._model_cache.put(model, len(data))
        return [pb.LoadedModel(model_sha256=model.sha256).SerializeToString()]

    async def _score(self, data: bytes, who: str) -> list[bytes]:
        message = parse(pb.ScoreRequest, data)
        model = self._model_cache.get(message.model_sha256)
        positive = message.positive if message.HasField("positive") else None
        query = Score(
            model, message.certifying, positive, tuple(map(model_from, message.partitions))
        )
        request, work = (
            Request.about(message.range, query),
            sum(m.work_per_row for m in query.models()),
        )
        if (request.span.stop - request.span.start) * work < _QUICK_WORK:
            counts = self.player.answer(request, who)
        else:
            counts = await asyncio.to_thread(self.player.answer, request, who)
        return [encode_counts(counts).SerializeToString()]

    async def _usage(self, data: bytes, _: str) -> list[bytes]:
        query = Usage(parse(pb.UsageRequest, data).run_id)
        usage = await asyncio.to_thread(self.player.answer, query)
        return [encode_usage(usage).SerializeToString()]

    async def _summarize(self, data: bytes, who: str) -> list[bytes]:
        def work() -> list[bytes]:
            request = decode_sum_request(parse(pb.SumRequest, data))
            assert isinstance(request.query, SumQuery)
            reply = encode_summary(request.query, self.player.answer(request, who))
            return pieces(reply.SerializeToString(), self._chunk_bytes)

        return await asyncio.to_thread(work)

    async def _label(self, data: bytes, who: str) -> list[bytes]:
        def work() -> list[bytes]:
            request = decode_label_request(parse(pb.LabelRequest, data))
            return [encode_progress(self.player.answer(request, who)).SerializeToString()]

        return await asyncio.to_thread(work)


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
