"""One player on one port, with the standard health and reflection services."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from collab_core._errors import InputError
from collab_core._player import Player
from collab_core._wire.channels import SERVER_OPTIONS, Address
from player_node._service import SERVICE_NAME, ModelShelf, NodeService

_GRACE_SECONDS = 5


@asynccontextmanager
async def serving(
    player: Player, address: Address, shelf: ModelShelf | None = None
) -> AsyncIterator[Address]:
    """Serve until the block ends. Gives the address that was bound: port 0 picks a free one."""
    service = NodeService(player, shelf or ModelShelf())
    server = grpc.aio.server(handlers=[service.handler()], options=SERVER_OPTIONS)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    try:
        port = server.add_insecure_port(str(address))
    except RuntimeError:
        raise InputError(
            f"Cannot listen on {address}: the port is in use, or the address is not this "
            "machine's. Stop what is using it, or choose another with --listen."
        ) from None
    await server.start()
    try:
        yield replace(address, port=port)
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(_GRACE_SECONDS)
