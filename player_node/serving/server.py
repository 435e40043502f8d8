"""One player on one port, with the standard health and reflection services."""

import logging
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.transport.channels import Address, server_options
from collab_core.transport.links import bind, caller_certificate
from collab_core.transport.refusals import Context, abort
from collab_core.transport.same_user import SAME_USER, Doorkeeper, UserKey
from collab_core.transport.tls.roles import Role
from player_node.serving.coordinators import Coordinators
from player_node.serving.service import SERVICE, NodeService

_GRACE_SECONDS = 5
_HANDLERS = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}
_log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    service: NodeService, address: Address, callers: Coordinators | UserKey | None
) -> AsyncIterator[Address]:
    """Serves until the block ends, and gives the address that was bound.

    It answers those coordinators, or whoever has that key, or with neither, anyone.
    """
    gate = _Gate(service, callers)
    credentials = callers.credentials if isinstance(callers, Coordinators) else None
    options = server_options(service.player.policy.max_message_bytes)
    server = grpc.aio.server(handlers=[gate.handler()], options=options)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    bound = bind(server, address, credentials)
    await server.start()
    try:
        yield bound
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(_GRACE_SECONDS)


class _Gate:
    """Admits each call's caller, and turns refusals into statuses."""

    def __init__(self, service: NodeService, callers: Coordinators | UserKey | None) -> None:
        self._service = service
        self._coordinators = callers if isinstance(callers, Coordinators) else None
        self._door = Doorkeeper(callers, Role.COORDINATOR) if isinstance(callers, UserKey) else None

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            m.name: _HANDLERS[m.client_streaming, m.server_streaming](
                self._method(m.name, streams=m.server_streaming)
            )
            for m in SERVICE.methods
        }
        return grpc.method_handlers_generic_handler(SERVICE.full_name, methods)

    def _method(self, name: str, *, streams: bool) -> Any:
        async def many(
            request: bytes | AsyncIterable[bytes], context: Context
        ) -> AsyncIterator[bytes]:
            try:
                answer = self._service.answer(name, request, self._admit(name, context))
                async with aclosing(answer):
                    async for reply in answer:
                        yield reply
            except RefusalError as refusal:
                await abort(context, refusal)

        async def one(request: bytes | AsyncIterable[bytes], context: Context) -> bytes:
            try:
                return await self._service.answer_once(name, request, self._admit(name, context))
            except RefusalError as refusal:
                await abort(context, refusal)

        return many if streams else one

    def _admit(self, method: str, context: Context) -> str:
        if self._door:
            self._door.admit(context.invocation_metadata())
            return SAME_USER
        if self._coordinators is None:
            return _anonymous(context.peer())
        from collab_core.transport.tls.certificates import identity_of

        caller = identity_of(caller_certificate(context))
        try:
            self._coordinators.admit(caller)
        except InputError as error:  # nobody is admitted while the revocations cannot be read
            _log.error("%s", error)
            remedy = "The node cannot check certificates. Ask its owner to read its log."
            raise RefusalError(Reason.FAILED, remedy) from None
        except RefusalError as refusal:
            raise self._service.refusal(refusal, method, str(caller)) from None
        return str(caller)


@lru_cache(maxsize=64)
def _anonymous(peer: str) -> str:
    return f"unauthenticated, at {unquote(peer).partition(':')[2].rpartition(':')[0]}"
