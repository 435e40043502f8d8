"""Where nodes that dial out connect."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import grpc

from collab_core.base.errors import (
    AwayError,
    ChallengeError,
    InputError,
    PeerError,
    Reason,
    RefusalError,
)
from collab_core.protocol.codec import parse
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.transport.channels import Address, server_options
from collab_core.transport.links import bind, caller_certificate
from collab_core.transport.refusals import Context, abort, decode_refusal
from collab_core.transport.same_user import CHALLENGE, PROOF, Doorkeeper, value_in
from collab_core.transport.tls.credentials import Credentials
from collab_core.transport.tls.roles import Admission, Role
from coordinator.network.link import Link, Receive
from coordinator.options.connection import Connection

_HELLO_SECONDS = 10


@dataclass(frozen=True)
class _Job:
    method: str
    requests: Sequence[bytes]
    receive: Receive
    done: "asyncio.Future[None]"


class AttendedLink(Link):
    """One site's place at the hub. It outlives that site's connections."""

    def __init__(self, name: str) -> None:
        self.place, self.name = "dials in", name
        self.last_refusal = ""
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._attendant: asyncio.Task[object] | None = None

    async def call(
        self, method: str, requests: Sequence[bytes], receive: Receive, timeout: float
    ) -> None:
        job = _Job(method, requests, receive, asyncio.get_running_loop().create_future())
        self._jobs.put_nowait(job)
        try:
            await asyncio.wait_for(job.done, timeout)
        except TimeoutError:
            raise PeerError(self.last_refusal) if self.last_refusal else AwayError from None

    async def close(self) -> None:
        if self._attendant:
            self._attendant.cancel()

    async def attend(self, context: Context) -> None:
        await self.close()  # a node that dials again has given up on its old connection
        self._attendant, self.last_refusal = asyncio.current_task(), ""
        await context.write(b"")
        while True:
            job = await self._jobs.get()
            try:
                if not job.done.done():
                    await self._carry(job, context)
            except (InputError, RefusalError) as error:
                _fail(job, error)
                if isinstance(error, InputError):  # the stream may be out of step
                    return
            except (AwayError, grpc.aio.BaseError):
                return
            finally:
                _fail(job, AwayError())

    async def _carry(self, job: _Job, context: Context) -> None:
        for i, request in enumerate(job.requests, 1):
            call = pb.Call(method=job.method, message=request, more=i < len(job.requests))
            await context.write(call.SerializeToString())
        while (answer := await _read(context)).HasField("message"):
            job.receive(answer.message)
        if answer.HasField("refusal"):
            raise decode_refusal(answer.refusal)
        if not job.done.done():
            job.done.set_result(None)


class Hub:
    def __init__(
        self,
        names: Sequence[str],
        connection: Connection,
        credentials: Credentials | None,
        warn: Callable[[str], None],
    ) -> None:
        self.links = {name: AttendedLink(name) for name in names}
        self._credentials, self._warn = credentials, warn
        self._key, is_open = connection.key, credentials or connection.insecure
        self._door = None if is_open else Doorkeeper(self._key, Role.SITE)
        self._warned: set[str] = set()
        handler = grpc.method_handlers_generic_handler(
            pb.DESCRIPTOR.services_by_name["Hub"].full_name,
            {"Attend": grpc.stream_stream_rpc_method_handler(self._attend)},
        )
        self._server = grpc.aio.server(handlers=[handler], options=server_options())

    async def start(self, address: Address) -> Address:
        bound = bind(self._server, address, self._credentials)
        await self._server.start()
        return bound

    async def stop(self) -> None:
        await self._server.stop(None)

    async def _attend(self, _: object, context: Context) -> None:
        try:
            name = (await asyncio.wait_for(_read(context), _HELLO_SECONDS)).site
        except (TimeoutError, AwayError, InputError):
            return
        try:
            link = self._admit(name, context)
        except ChallengeError as asked:  # our own user's node will dial again, with its answer
            await abort(context, asked)
        except RefusalError as refusal:
            if name in self.links:
                self.links[name].last_refusal = f"was turned away. {refusal}"
            if str(refusal) not in self._warned:
                self._warned.add(str(refusal))
                self._warn(f"A node that dialled in was turned away. {refusal}")
            await abort(context, refusal)
        challenge = value_in(context.invocation_metadata(), CHALLENGE)
        # A stranger could pass our proof on to a node, so only the same user's node gets one.
        proof = self._key.proof(Role.COORDINATOR, challenge) if self._door else ""
        try:
            await context.send_initial_metadata(((PROOF, proof),))
            await link.attend(context)
        except grpc.aio.BaseError:
            return

    def _admit(self, name: str, context: Context) -> AttendedLink:
        identity = None
        if self._door:
            self._door.admit(context.invocation_metadata())
        if self._credentials:
            try:
                admission = Admission(Role.SITE, [name[:200]])
                identity = self._credentials.admit(caller_certificate(context), admission)
            except InputError as error:
                raise RefusalError(Reason.FAILED, str(error)) from None
        if name not in self.links:
            raise RefusalError(
                Reason.WRONG_NAME,
                f"This run does not expect a site named {name[:200]!r} to dial in. Check the "
                "site's name, and the study's list of sites.",
            )
        self.links[name].identity = identity
        return self.links[name]


async def _read(context: Context) -> pb.Answer:
    data = await context.read()
    if not isinstance(data, bytes):
        raise AwayError
    return parse(pb.Answer, data)


def _fail(job: _Job, error: Exception) -> None:
    if not job.done.done():
        job.done.set_exception(error)
