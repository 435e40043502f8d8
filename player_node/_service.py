"""The gRPC face of a player: decode, answer off the event loop, encode."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import grpc

from collab_core._errors import InputError, Reason, RefusalError
from collab_core._models.model import Model
from collab_core._player import Player
from collab_core._queries import Sample, Score, Usage
from collab_core._wire import codec
from collab_core._wire.channels import MAX_MODEL_BYTES
from collab_core._wire.model_codec import decode_model
from collab_core._wire.v1 import model_pb2
from collab_core._wire.v1 import node_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["Node"].full_name

_STATUS = {
    Reason.TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Reason.NOT_ALLOWED: grpc.StatusCode.PERMISSION_DENIED,
    Reason.NOT_FRESH: grpc.StatusCode.FAILED_PRECONDITION,
    Reason.OTHER_STREAM: grpc.StatusCode.FAILED_PRECONDITION,
    Reason.UNKNOWN_MODEL: grpc.StatusCode.NOT_FOUND,
}
_SHELF_BYTES = 2 * MAX_MODEL_BYTES
_SHELF_MODELS = 512
_QUICK_WORK = 20_000  # a test this small takes less time than handing it to a thread

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_log = logging.getLogger(__name__)


class ModelShelf:
    """The most recently used models. Sites in one process share a shelf."""

    def __init__(self) -> None:
        self._models: OrderedDict[str, tuple[Model, int]] = OrderedDict()

    def put(self, model: Model, size: int) -> None:
        self._models[model.sha256] = (model, size)
        self._models.move_to_end(model.sha256)
        while (
            len(self._models) > _SHELF_MODELS
            or sum(size for _, size in self._models.values()) > _SHELF_BYTES
        ):
            self._models.popitem(last=False)

    def get(self, sha256: str) -> Model:
        if sha256 not in self._models:
            raise RefusalError(
                Reason.UNKNOWN_MODEL, "This node does not hold that model. Send it with LoadModel."
            )
        self._models.move_to_end(sha256)
        return self._models[sha256][0]


class NodeService:
    """Handlers take raw bytes, so that a request which does not parse gets a proper refusal."""

    def __init__(self, player: Player, shelf: ModelShelf) -> None:
        self._player = player
        self._shelf = shelf

    def handler(self) -> grpc.GenericRpcHandler:
        return grpc.method_handlers_generic_handler(
            SERVICE_NAME,
            {
                "Describe": grpc.unary_unary_rpc_method_handler(self._describe),
                "Sample": grpc.unary_stream_rpc_method_handler(self._sample),
                "LoadModel": grpc.stream_unary_rpc_method_handler(self._load_model),
                "Score": grpc.unary_unary_rpc_method_handler(self._score),
                "Usage": grpc.unary_unary_rpc_method_handler(self._usage),
            },
        )

    async def _describe(self, _: bytes, context: _Context) -> bytes:
        return codec.encode_description(self._player.description).SerializeToString()

    async def _sample(self, data: bytes, context: _Context) -> AsyncIterator[bytes]:
        async with _refusals(context):
            query = Sample(*codec.decode_range(codec.parse(pb.SampleRequest, data).range))
            chunks = codec.encode_rows(await asyncio.to_thread(self._player.sample, query))
            for chunk in chunks:  # each is quick, and sending it lets other calls in
                yield chunk

    async def _load_model(self, chunks: AsyncIterator[bytes], context: _Context) -> bytes:
        async with _refusals(context):
            data = bytearray()
            async for chunk in chunks:
                data += codec.parse(pb.ModelChunk, chunk).data
                if len(data) > MAX_MODEL_BYTES:
                    raise RefusalError(
                        Reason.TOO_LARGE,
                        f"The model is over {MAX_MODEL_BYTES // 2**20} MiB. Send a smaller one.",
                    )
            model = await asyncio.to_thread(
                lambda: decode_model(codec.parse(model_pb2.Model, bytes(data)))
            )
            self._shelf.put(model, len(data))
            return pb.LoadedModel(model_sha256=model.sha256).SerializeToString()

    async def _score(self, data: bytes, context: _Context) -> bytes:
        async with _refusals(context):
            request = codec.parse(pb.ScoreRequest, data)
            model = self._shelf.get(request.model_sha256)
            query = Score(*codec.decode_range(request.range), model, request.certifying)
            if (query.span.stop - query.span.start) * model.work_per_row < _QUICK_WORK:
                counts = self._player.score(query)
            else:
                counts = await asyncio.to_thread(self._player.score, query)
            return codec.encode_counts(counts).SerializeToString()

    async def _usage(self, data: bytes, context: _Context) -> bytes:
        async with _refusals(context):
            query = Usage(codec.parse(pb.UsageRequest, data).run_id)
            usage = await asyncio.to_thread(self._player.usage, query)
            return codec.encode_usage(usage).SerializeToString()


@asynccontextmanager
async def _refusals(context: _Context) -> AsyncIterator[None]:
    try:
        yield
    except RefusalError as refusal:
        await context.abort(_STATUS[refusal.reason], str(refusal))
    except InputError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
    except Exception:
        # gRPC would send the exception's text, which could quote a cell.
        _log.exception("A request failed")
        await context.abort(
            grpc.StatusCode.INTERNAL, "The node failed to answer. Ask its owner to read its log."
        )
