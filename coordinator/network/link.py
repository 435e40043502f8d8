"""Carrying one call to one node, whichever end made the connection."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import grpc

from collab_core.base.errors import AwayError, ChallengeError
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.transport.channels import Address
from collab_core.transport.links import dial
from collab_core.transport.refusals import from_status
from collab_core.transport.same_user import PROOF, UserKey
from collab_core.transport.tls.certificates import Identity
from collab_core.transport.tls.credentials import Credentials
from collab_core.transport.tls.handshake import refuse_if_tls
from collab_core.transport.tls.roles import Admission, Role

Receive: TypeAlias = Callable[[bytes], None]  # takes each message of a reply
_SERVICE = pb.DESCRIPTOR.services_by_name["Node"]


class Link(Protocol):
    """The way to one node."""

    place: str  # for messages
    name: str | None  # that the site must have
    identity: Identity | None = None

    async def call(
        self, method: str, requests: Sequence[bytes], receive: Receive, timeout: float
    ) -> None:
        """Raises AwayError, RefusalError, or a PeerError that continues the node's name."""

    async def close(self) -> None: ...


class DialledLink(Link):
    """A link that we open, to a node that listens."""

    def __init__(
        self, address: Address, name: str | None, credentials: Credentials | None, key: UserKey
    ) -> None:
        self.place, self.name = str(address), name
        self._address, self._credentials = address, credentials
        self._channel: grpc.aio.Channel | None = None
        self._methods: dict[str, Any] = {}
        self._has_answered = False
        self._key, self._proof = key, ""

    async def call(
        self, method: str, requests: Sequence[bytes], receive: Receive, timeout: float
    ) -> None:
        try:
            await self._call(method, requests, receive, timeout)
        except ChallengeError as asked:  # as at a node's first call, and after each restart
            self._proof = self._key.proof(Role.COORDINATOR, asked.challenge)
            await self._call(method, requests, receive, timeout)

    async def _call(
        self, method: str, requests: Sequence[bytes], receive: Receive, timeout: float
    ) -> None:
        if self._channel is None:
            await self._open(timeout)
        form = _SERVICE.methods_by_name[method]
        request = iter(requests) if form.client_streaming else requests[0]
        call = self._methods[method](request, timeout=timeout, metadata=((PROOF, self._proof),))
        try:
            if form.server_streaming:
                async for reply in call:
                    receive(reply)
            else:
                receive(await call)
        except grpc.aio.AioRpcError as error:
            failure = from_status(error)
            if error.code() is grpc.StatusCode.INTERNAL and not error.trailing_metadata():
                failure = AwayError()  # gRPC's own, from a link that broke while we were sending
            if isinstance(failure, AwayError):
                await self._after_silence(error.code(), timeout)
            raise failure from None
        self._has_answered = True

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            await channel.close()

    async def _open(self, timeout: float) -> None:
        admission = Admission(Role.SITE, [self.name] if self.name else [])
        channel, self.identity = await dial(self._address, self._credentials, admission, timeout)
        self._channel = channel
        if self.identity:
            self.name = self.identity.name
        kinds = {False: "unary", True: "stream"}
        for m in _SERVICE.methods:
            stub = getattr(channel, f"{kinds[m.client_streaming]}_{kinds[m.server_streaming]}")
            self._methods[m.name] = stub(f"/{_SERVICE.full_name}/{m.name}")

    async def _after_silence(self, code: grpc.StatusCode, timeout: float) -> None:
        if self._credentials:
            await self.close()  # it may come back with a renewed certificate
        elif not self._has_answered and code is grpc.StatusCode.UNAVAILABLE:
            await asyncio.to_thread(refuse_if_tls, self._address, min(timeout, 1))
