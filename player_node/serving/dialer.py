"""A node that dials out to a coordinator, and answers its calls over one stream."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import NoReturn, TypeAlias

import grpc

from collab_core.base.errors import AwayError, ChallengeError, CollabError, PeerError, RefusalError
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.v1.node_pb2_grpc import HubStub
from collab_core.transport.channels import Address
from collab_core.transport.links import dial
from collab_core.transport.refusals import encode_refusal, from_status
from collab_core.transport.same_user import (
    CHALLENGE,
    PROOF,
    SAME_USER,
    STRANGERS,
    Doorkeeper,
    UserKey,
)
from collab_core.transport.tls.roles import Role
from player_node.serving.coordinators import ANY_COORDINATOR, Coordinators
from player_node.serving.service import SERVICE, NodeService

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
_ADMISSION_SECONDS = 10

_Stream: TypeAlias = "grpc.aio.StreamStreamCall[pb.Answer, pb.Call]"


class Dialer:
    """A node's link to a coordinator. Those come and go with their runs, so it keeps dialling."""

    def __init__(
        self,
        service: NodeService,
        address: Address,
        callers: Coordinators | UserKey | None,
        say: Callable[[str], None],
    ) -> None:
        """It answers those coordinators, or whoever has that key, or with neither, anyone."""
        self._service, self._address = service, address
        self._coordinators = callers if isinstance(callers, Coordinators) else None
        self._credentials = self._coordinators.credentials if self._coordinators else None
        self._key = callers if isinstance(callers, UserKey) else None
        self._challenge = ""  # the hub's
        self._say, self._said = say, ""
        self._pause = _FIRST_PAUSE

    async def attend(self) -> NoReturn:
        while True:
            try:
                try:
                    await self._attend_once()
                except grpc.aio.AioRpcError as error:
                    raise from_status(error) from None
                except (TimeoutError, asyncio.InvalidStateError):
                    raise AwayError from None
            except AwayError as away:
                self._tell(await self._why_away(away))
            except RefusalError as refusal:
                if isinstance(refusal, ChallengeError) and refusal.challenge != self._challenge:
                    self._challenge = refusal.challenge
                else:
                    self._tell(f"The link to {self._address} was refused. {refusal}")
            except CollabError as error:
                self._tell(f"The coordinator at {self._address} {error}")
            await asyncio.sleep(self._pause)
            self._pause = min(_LONGEST_PAUSE, 2 * self._pause)

    async def _attend_once(self) -> None:
        player = self._service.player
        channel, peer = await dial(
            self._address,
            self._credentials,
            ANY_COORDINATOR,
            _ADMISSION_SECONDS,
            player.policy.max_message_bytes,
        )
        who = str(peer or (SAME_USER if self._key else f"unauthenticated, at {self._address.host}"))
        async with channel:
            async with asyncio.timeout(_ADMISSION_SECONDS):
                stream = await self._greet(channel)
            self._tell(f"Connected to {self._address} ({who}).")
            self._pause = _FIRST_PAUSE
            while True:
                call = await _read(stream)
                if self._coordinators and peer:
                    try:
                        self._coordinators.admit(peer)
                    except RefusalError as refusal:
                        await self._refuse(
                            stream, call, self._service.refusal(refusal, call.method, who)
                        )
                        self._tell(f"{who} was turned away. {refusal}")
                        continue
                await self._answer(stream, call, who)

    async def _greet(self, channel: grpc.aio.Channel) -> _Stream:
        key, name = self._key or UserKey(), self._service.player.description.name
        door = Doorkeeper(key, Role.COORDINATOR)
        proof = key.proof(Role.SITE, self._challenge) if self._challenge else ""
        stream = HubStub(channel).Attend(metadata=((PROOF, proof), (CHALLENGE, door.challenge)))
        await _write(stream, pb.Answer(site=name))
        await _read(stream)
        if self._key:
            try:
                door.admit(await stream.initial_metadata())
            except ChallengeError:
                raise PeerError(f"is not trusted. {STRANGERS}") from None
        return stream

    async def _refuse(self, stream: _Stream, call: pb.Call, refusal: RefusalError) -> None:
        while call.more:
            call = await _read(stream)
        await _write(stream, pb.Answer(refusal=encode_refusal(refusal)))

    async def _answer(self, stream: _Stream, call: pb.Call, who: str) -> None:
        latest = call

        async def pieces() -> AsyncIterator[bytes]:
            nonlocal latest
            yield latest.message
            while latest.more:
                try:
                    latest = await _read(stream)
                except (AwayError, grpc.aio.AioRpcError):
                    raise _Cut from None
                yield latest.message

        method = SERVICE.methods_by_name.get(call.method)
        request = pieces() if method and method.client_streaming else call.message
        try:
            async with aclosing(self._service.answer(call.method, request, who)) as answer:
                async for reply in answer:
                    await _write(stream, pb.Answer(message=reply))
        except _Cut:
            raise AwayError from None
        except RefusalError as refusal:
            await self._refuse(stream, latest, refusal)
        else:
            await _write(stream, pb.Answer(done=True))

    async def _why_away(self, away: AwayError) -> str:
        if self._credentials is None:
            from collab_core.transport.tls.handshake import refuse_if_tls

            try:
                await asyncio.to_thread(refuse_if_tls, self._address, _LONGEST_PAUSE)
            except CollabError as error:
                return f"The coordinator at {self._address} {error}"
        cause = f" ({away})" if "proxy" in str(away) else ""
        return f"Waiting for a coordinator at {self._address}{cause}."

    def _tell(self, news: str) -> None:
        if news != self._said:
            self._say(news)
            self._said = news


class _Cut(BaseException):
    """The link broke in mid-request. That is no fault of the request, so it passes the service."""


async def _read(stream: _Stream) -> pb.Call:
    call = await stream.read()
    if not isinstance(call, pb.Call):
        raise AwayError
    return call


async def _write(stream: _Stream, answer: pb.Answer) -> None:
    try:
        await stream.write(answer)
    except (asyncio.InvalidStateError, grpc.aio.AioRpcError, grpc.aio.InternalError):
        await stream.read()  # raises the reason, if the coordinator gave one
        raise AwayError from None
