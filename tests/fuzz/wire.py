"""The real client and node service, joined in one process so that replies can be changed."""

import asyncio
from contextlib import closing, contextmanager

from collab_core.protocol.codec import CHUNK_BYTES, pieces
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.run.listener import SILENT
from coordinator.network.client import NodeClient
from coordinator.network.driver import Network
from coordinator.network.link import Link
from player_node.serving.service import SERVICE, NodeService

_REPLIES = {
    "Describe": pb.Description,
    "Sample": pb.RowChunk,
    "LoadModel": pb.LoadedModel,
    "Score": pb.Counts,
    "Usage": pb.RunUsage,
}


class Tap(Link):
    """`alter` gets each reply's kind and message, and may change the message."""

    def __init__(self, player, alter):
        self.place, self.name = "in memory", player.description.name
        self._service, self._alter = NodeService(player), alter

    async def call(self, method, requests, receive, timeout):
        async def stream():
            for request in requests:
                yield request

        request = stream() if SERVICE.methods_by_name[method].client_streaming else requests[0]
        replies = [reply async for reply in self._service.answer(method, request, "")]
        if method == "Summarize":
            whole = pb.Summary.FromString(b"".join(pb.Piece.FromString(r).data for r in replies))
            self._alter(whole.WhichOneof("sum") or "nothing", whole)
            replies = pieces(whole.SerializeToString(), CHUNK_BYTES)
        else:
            self._alter(method, first := _REPLIES[method].FromString(replies[0]))
            replies[0] = first.SerializeToString()
        for reply in replies:
            receive(reply)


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


def withhold(summary):
    """As if the site's floors let nothing be summed."""
    summary.ClearField(summary.WhichOneof("sum"))
    summary.coverage.rows = 0


@contextmanager
def tapped(players, alter=lambda *_: None, attempts=lambda call: call()):
    """`attempts` may make a call more than once."""
    with closing(asyncio.new_event_loop()) as loop:

        def calling(method, *arguments):
            return attempts(lambda: loop.run_until_complete(method(*arguments)))

        yield Tapped(players, alter, calling)
