"""The real client and node service, joined in one process so that replies can be changed."""

import asyncio
from contextlib import closing, contextmanager

from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.run.listener import SILENT
from coordinator.network.client import NodeClient
from coordinator.network.driver import Network
from coordinator.network.link import Link
from player_node.serving.blobs import Blobs
from player_node.serving.service import SERVICE, NodeService


class Tap(Link):
    """`alter` gets each reply's method or statistic and its message, and may change the message."""

    def __init__(self, player, alter):
        self.place, self.name = "in memory", player.description.name
        self._blobs = Blobs()
        self._service, self._alter = NodeService(player, self._blobs), alter

    async def call(self, method, requests, receive, timeout):
        async def stream():
            for request in requests:
                yield request

        request = stream() if SERVICE.methods_by_name[method].client_streaming else requests[0]
        replies = [reply async for reply in self._service.answer(method, request, "")]
        reply_type = getattr(pb, SERVICE.methods_by_name[method].output_type.name)
        kind = self._statistic_in(request) if method == "Sum" else method
        self._alter(kind, first := reply_type.FromString(replies[0]))
        replies[0] = first.SerializeToString()
        for reply in replies:
            receive(reply)

    def _statistic_in(self, request):
        blob = pb.SumRequest.FromString(request).statistic
        return pb.Statistic.FromString(self._blobs.get(blob)).WhichOneof("kind")


class Tapped(Network):
    """The first player's replies pass through `alter`. `calling` runs each call to a node."""

    def __init__(self, players, alter, calling):
        links = [Tap(p, (lambda *_: None) if i else alter) for i, p in enumerate(players)]
        self._clients = {link.name: NodeClient(link, 60, SILENT) for link in links}
        self._calling = calling

    def describe(self):
        return [self._calling(client.describe) for client in self._clients.values()]

    def exchange(self, wave):
        return [self._calling(self._clients[site].ask, request) for site, request in wave]


@contextmanager
def tapped(players, alter=lambda *_: None, attempts=lambda call: call()):
    """`attempts` may make a call more than once."""
    with closing(asyncio.new_event_loop()) as loop:

        def calling(method, *arguments):
            return attempts(lambda: loop.run_until_complete(method(*arguments)))

        yield Tapped(players, alter, calling)
