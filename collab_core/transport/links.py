"""Opening a port or a channel, in plaintext or with mutual TLS."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

import grpc

from collab_core.base.errors import InputError
from collab_core.protocol.policy import MAX_MESSAGE_BYTES
from collab_core.transport.channels import Address, client_options
from collab_core.transport.refusals import Context
from collab_core.transport.tls.roles import Admission

if TYPE_CHECKING:  # a plaintext node does not pay for the certificate library
    from collab_core.transport.tls.certificates import Identity
    from collab_core.transport.tls.credentials import Credentials


def bind(server: grpc.aio.Server, address: Address, credentials: "Credentials | None") -> Address:
    """Gives the address that was bound: port 0 picks a free one."""
    try:
        if credentials is None:
            return replace(address, port=server.add_insecure_port(str(address)))
        tls = grpc.ssl_server_credentials(
            [(credentials.key, credentials.chain)], credentials.roots, require_client_auth=True
        )
        return replace(address, port=server.add_secure_port(str(address), tls))
    except RuntimeError:
        raise InputError(
            f"Cannot listen on {address}: the port is in use, or the address is not this "
            "machine's. Stop what is using it, or choose another with --listen."
        ) from None


def caller_certificate(context: Context) -> bytes:
    """Followed by any intermediate ones that the caller sent."""
    found = context.auth_context()
    return b"".join([*found["x509_pem_cert"], *found.get("x509_pem_cert_chain", ())])


async def dial(
    address: Address,
    credentials: "Credentials | None",
    admission: Admission,
    timeout: float,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
) -> tuple[grpc.aio.Channel, "Identity | None"]:
    """Raises AwayError if nothing answers, and PeerError if the wrong thing does."""
    options = client_options(address, max_message_bytes)
    if credentials is None:
        return grpc.aio.insecure_channel(str(address), options), None
    from collab_core.transport.tls.handshake import meet

    # gRPC shows a client neither the server's certificate nor why a handshake failed. So we meet
    # the server first, and then trust that one certificate and no other.
    peer = await asyncio.to_thread(meet, address, credentials, admission, timeout)
    tls = grpc.ssl_channel_credentials(peer.pem, credentials.key, credentials.chain)
    options.append(("grpc.ssl_target_name_override", peer.host))
    return grpc.aio.secure_channel(str(address), tls, options), peer
