"""Calls to one node, each with a deadline, and repeated while the node is away."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import TypeVar

import grpc

from collab_core._data import Rows
from collab_core._errors import InputError, PeerError, UnreachableError
from collab_core._models.model import Model
from collab_core._queries import Counts, Description, Query, Reply, RunUsage, Sample, Score, Usage
from collab_core._wire import codec
from collab_core._wire.channels import CHUNK_BYTES, Address, client_options
from collab_core._wire.model_codec import encode_model
from collab_core._wire.v1 import node_pb2 as pb
from collab_core._wire.v1.node_pb2_grpc import NodeStub

_AWAY = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED}
_RETRY_SECONDS = 0.2
_PATIENT_SECONDS = 3  # before telling the user that we are waiting
_MAX_MODEL_LOADS = 3

_T = TypeVar("_T")


class NodeClient:
    """Repeats are safe: a request names its rows, and the node counts each row once."""

    def __init__(self, address: Address, timeout: float, warn: Callable[[str], None]) -> None:
        self._address, self._timeout, self._warn = address, timeout, warn
        self._channel = grpc.aio.insecure_channel(str(address), client_options(address))
        self._stub = NodeStub(self._channel)
        self._site: Description | None = None
        self._loaded_model = ""

    async def close(self) -> None:
        await self._channel.close()

    async def describe(self) -> Description:
        async def call(timeout: float) -> Description:
            reply = await self._stub.Describe(pb.DescribeRequest(), timeout=timeout)
            return codec.decode_description(reply)

        self._site = await self._persist(call)
        return self._site

    async def ask(self, query: Query) -> Reply:
        match query:
            case Sample():
                return await self._persist(lambda timeout: self._sample(query, timeout))
            case Score():
                return await self._persist(lambda timeout: self._score(query, timeout))
            case Usage():
                return await self._persist(lambda timeout: self._usage(query, timeout))

    async def _sample(self, query: Sample, timeout: float) -> Rows:
        request = pb.SampleRequest(range=codec.encode_range(query))
        assembler = codec.RowAssembler(len(query.span))
        async for chunk in self._stub.Sample(request, timeout=timeout):
            assembler.add(codec.decode_rows(chunk))
        return assembler.rows()

    async def _score(self, query: Score, timeout: float) -> Counts:
        request = pb.ScoreRequest(
            range=codec.encode_range(query),
            model_sha256=query.model.sha256,
            certifying=query.certifying,
        )
        for _ in range(_MAX_MODEL_LOADS):
            if self._loaded_model != query.model.sha256:
                await self._stub.LoadModel(iter(_model_chunks(query.model)), timeout=timeout)
                self._loaded_model = query.model.sha256
            try:
                return codec.decode_counts(await self._stub.Score(request, timeout=timeout))
            except grpc.aio.AioRpcError as error:
                if error.code() is not grpc.StatusCode.NOT_FOUND:
                    raise
                self._loaded_model = ""  # the node restarted, or made room for another model
        raise InputError("It keeps losing the model. Run the same collab-pac version at both ends.")

    async def _usage(self, query: Usage, timeout: float) -> RunUsage:
        request = pb.UsageRequest(run_id=query.run_id)
        return codec.decode_usage(await self._stub.Usage(request, timeout=timeout))

    async def _persist(self, call: Callable[[float], Awaitable[_T]]) -> _T:
        name = self._site.name if self._site else str(self._address)
        who = f"{name} ({self._address})" if self._site else name
        started, warned = time.monotonic(), False
        while (left := started + self._timeout - time.monotonic()) > 0:
            try:
                return await call(left)
            except InputError as error:
                raise PeerError(f"{who} sent a bad reply. {error}") from None
            except grpc.aio.AioRpcError as error:
                if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                    raise PeerError(f"{who} is not a collab-node. Check the address.") from None
                if error.code() not in _AWAY:
                    raise PeerError(f"{who} refused a request. {error.details()}") from None
            if not warned and time.monotonic() - started > _PATIENT_SECONDS and left > 1:
                self._warn(f"{who} is not answering. Waiting up to {self._timeout:g} s in all.")
                warned = True
            await asyncio.sleep(_RETRY_SECONDS)
        raise UnreachableError([name], who)


@lru_cache(maxsize=4)  # one model usually goes to many nodes
def _model_chunks(model: Model) -> list[pb.ModelChunk]:
    data = encode_model(model).SerializeToString()
    return [pb.ModelChunk(data=data[i : i + CHUNK_BYTES]) for i in range(0, len(data), CHUNK_BYTES)]
