"""A process that serves some of a simulation's sites on loopback, each on its own port.

It reads a SimulationSpec, site names and a key from stdin, a line each, and prints the ports.
It ends when stdin closes, so it cannot outlive its parent, however the parent ends.
"""

import asyncio
import json
import os
import sys
import threading
from contextlib import AsyncExitStack
from pathlib import Path

from collab_core.simulation.spec import SimulationSpec
from collab_core.site.player import Player
from collab_core.transport.channels import Address
from collab_core.transport.same_user import UserKey
from player_node.serving.blobs import Blobs
from player_node.serving.server import serving
from player_node.serving.service import NodeService


def _taken_from_stdin() -> int:
    """On Windows, loading a compiled library can wait for any read of stdin itself to end."""
    pipe = os.dup(sys.stdin.fileno())
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    return pipe


def _exit_when_closed(pipe: int) -> None:
    while os.read(pipe, 1024):
        pass
    os._exit(0)  # a simulated site has nothing to save


def _players(spec: SimulationSpec, names: list[str]) -> list[Player]:
    sites = spec.build()
    return [sites[name].player for name in names]


async def _host(players: list[Player], key: UserKey) -> None:
    blobs, anywhere = Blobs(), Address("127.0.0.1", 0)
    async with AsyncExitStack() as stack:
        services = [NodeService(player, blobs) for player in players]
        bound = [await stack.enter_async_context(serving(s, anywhere, key)) for s in services]
        print(json.dumps([address.port for address in bound]), flush=True)
        await asyncio.Event().wait()


def _main() -> None:
    spec, names, secret = (sys.stdin.readline() for _ in range(3))
    if secret.endswith("\n"):
        threading.Thread(target=_exit_when_closed, args=[_taken_from_stdin()], daemon=True).start()
        players = _players(SimulationSpec.from_json(spec), json.loads(names))
        asyncio.run(_host(players, UserKey(secret.strip())))


if __name__ == "__main__":
    _main()
