"""A wave of requests to many nodes at once."""

import asyncio
import threading
from collections.abc import Awaitable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar, cast

from collab_core.base.errors import (
    CollabError,
    InputError,
    PeerError,
    UnreachableError,
    WaitingError,
    listing,
)
from collab_core.protocol.description import Description
from collab_core.protocol.labels import LabelProgress
from collab_core.protocol.queries import Wave
from collab_core.run.listener import SILENT, Listener
from collab_core.transport.tls.credentials import Credentials
from collab_core.transport.tls.roles import Role
from coordinator.network.client import NodeClient
from coordinator.network.driver import Attendance, Network
from coordinator.network.hub import Hub
from coordinator.network.link import DialledLink
from coordinator.options.connection import Connection

_HANDSHAKES_AT_ONCE = 64

_WINDING_DOWN_SECONDS = 0.5
_T = TypeVar("_T")


class GrpcNetwork(Network):
    """Nodes over gRPC. Its event loop has its own thread, so a long fit never starves a link."""

    def __init__(self, connection: Connection, listener: Listener = SILENT) -> None:
        self.clients: list[NodeClient] = []
        self._connection, self._listener = connection, listener
        self._by_name: dict[str, NodeClient] = {}
        self._hub: Hub | None = None

    def __enter__(self) -> Self:
        for endpoint in self._connection.endpoints:
            if endpoint.address:
                endpoint.address.check_proxy()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_HANDSHAKES_AT_ONCE))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._call(self._connect())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._call(self._disconnect())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def describe(self) -> list[Description]:
        sites = self._all_or_error(self.describe_each())
        if problems := list(filter(None, map(self._connection.codebook_problem, sites))):
            raise InputError("\n".join(problems))
        self._by_name = {s.name: client for s, client in zip(sites, self.clients, strict=True)}
        return sites

    def describe_each(self) -> list[Description | BaseException]:
        return self._call(_gather(client.describe() for client in self.clients))

    def exchange(self, wave: Wave) -> Sequence[Any]:
        calls = (self._by_name[site].ask(query) for site, query in wave)
        return self._all_or_error(self._call(_gather(calls)))

    def roll_call(self) -> list[Attendance]:
        answers = zip(self.clients, _expected(self.describe_each()), strict=True)
        found = [Attendance(client.link.place, client.link.name, its) for client, its in answers]
        self._by_name = {c.link.name: c for c in self.clients if c.link.name}
        return found

    def try_exchange(self, wave: Wave) -> Sequence[Any]:
        return _expected(self._call(_gather(self._by_name[s].ask(query) for s, query in wave)))

    def labels_so_far(self) -> dict[str, LabelProgress]:
        return {site: its.labels for site, its in self._by_name.items() if its.labels}

    def _call(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _connect(self) -> None:
        connection, warn, credentials = self._connection, self._listener.warn, None
        if connection.credentials:
            credentials = Credentials(connection.credentials, Role.COORDINATOR, warn)
        attended = {}
        if connection.listen:
            names = [e.name for e in connection.endpoints if e.name and not e.address]
            hub = Hub(names, connection, credentials, warn)
            bound = await hub.start(connection.listen)
            self._hub, attended = hub, hub.links
            self._listener.announce(f"Waiting for {listing(names)} to dial in at {bound}")
        for endpoint in connection.endpoints:
            address, name = endpoint.address, endpoint.name
            link = (
                DialledLink(address, name, credentials, connection.key)
                if address
                else attended[name or ""]
            )
            self.clients.append(NodeClient(link, connection.timeout, self._listener))

    async def _disconnect(self) -> None:
        if self._hub:
            await self._hub.stop()
        interrupted = asyncio.all_tasks() - {asyncio.current_task()}
        if self._hub and interrupted:  # gRPC prints a traceback if its own tasks are cancelled
            await asyncio.wait(interrupted, timeout=_WINDING_DOWN_SECONDS)
        for task in interrupted:
            task.cancel()
        await asyncio.gather(*interrupted, return_exceptions=True)
        await asyncio.gather(*(client.link.close() for client in self.clients))

    def _all_or_error(self, outcomes: Sequence[_T | BaseException]) -> list[_T]:
        """Names every node that refused, or else every absent one, or else all that owe labels."""
        failures = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
        for failure in failures:
            if not isinstance(failure, PeerError | UnreachableError | WaitingError):
                raise failure
        if refusals := [str(failure) for failure in failures if isinstance(failure, PeerError)]:
            raise PeerError("\n".join(refusals[:20]))
        if absent := [failure for failure in failures if isinstance(failure, UnreachableError)]:
            raise UnreachableError(
                [site for error in absent for site in error.sites],
                f"No answer within {self._connection.timeout:g} s from "
                f"{listing(map(str, absent), 50)}. Check that each node is running and has the "
                "right address, or raise --timeout.",
                [outcome.name for outcome in outcomes if isinstance(outcome, Description)],
            )
        if waiting := [failure for failure in failures if isinstance(failure, WaitingError)]:
            raise WaitingError(
                "\n".join(
                    ["The run waits for labels in the sites' worklists.", *map(str, waiting)]
                ),
            )
        return [outcome for outcome in outcomes if not isinstance(outcome, BaseException)]


def _expected(outcomes: Sequence[_T | BaseException]) -> list[_T | CollabError]:
    """Raises any failure that is a fault of ours."""
    for outcome in outcomes:
        if isinstance(outcome, BaseException) and not isinstance(outcome, CollabError):
            raise outcome
    return cast("list[_T | CollabError]", outcomes)


async def _gather(calls: Iterable[Awaitable[_T]]) -> list[_T | BaseException]:
    """Every call ends before a failure is reported, so the bill never depends on timing."""
    return await asyncio.gather(*calls, return_exceptions=True)
