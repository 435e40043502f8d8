"""A wave of queries to many nodes at once."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, Self, TypeVar

from collab_core._errors import UnreachableError, listing
from collab_core._queries import Description, Reply, Wave
from collab_core._wire.channels import Address
from coordinator._client import NodeClient
from coordinator._network import Network

_T = TypeVar("_T")


class GrpcNetwork(Network):
    """Its event loop has a thread of its own, so a long fit never starves a link."""

    def __init__(
        self, addresses: Sequence[Address], timeout: float, warn: Callable[[str], None]
    ) -> None:
        self._addresses, self._timeout, self._warn = addresses, timeout, warn
        self._clients: list[NodeClient] = []
        self._by_name: dict[str, NodeClient] = {}

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._connect())
        return self

    def __exit__(self, *_: object) -> None:
        self._call(self._disconnect())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def describe(self) -> list[Description]:
        sites = self._call(self._gather(client.describe() for client in self._clients))
        self._by_name = {s.name: client for s, client in zip(sites, self._clients, strict=True)}
        return sites

    def exchange(self, wave: Wave) -> Sequence[Reply]:
        return self._call(self._gather(self._by_name[site].ask(query) for site, query in wave))

    def _call(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _connect(self) -> None:
        self._clients = [NodeClient(a, self._timeout, self._warn) for a in self._addresses]

    async def _disconnect(self) -> None:
        interrupted = asyncio.all_tasks() - {asyncio.current_task()}
        for task in interrupted:
            task.cancel()
        await asyncio.gather(*interrupted, return_exceptions=True)
        await asyncio.gather(*(client.close() for client in self._clients))

    async def _gather(self, calls: Iterable[Awaitable[_T]]) -> list[_T]:
        """Let every call end before reporting a failure, and name every absent node."""
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        replies, absent = [], []
        for outcome in outcomes:
            if isinstance(outcome, UnreachableError):
                absent.append(outcome)
            elif isinstance(outcome, BaseException):
                raise outcome
            else:
                replies.append(outcome)
        if absent:
            raise UnreachableError(
                [site for error in absent for site in error.sites],
                f"No answer within {self._timeout:g} s from {listing(map(str, absent), 50)}. "
                "Check that each node is running at that address, or raise --timeout.",
            )
        return replies
