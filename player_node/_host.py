"""A process that serves some of a simulation's sites on loopback, each on its own port.

It reads a recipe and a list of site names from stdin, a JSON line each, and prints their ports.
It ends when stdin closes, so it cannot outlive its parent, however the parent ends.
"""

import asyncio
import json
import os
import sys
import threading
from contextlib import AsyncExitStack

from collab_core._player import Player
from collab_core._recipes import Recipe
from collab_core._wire.channels import Address
from player_node._server import serving
from player_node._service import NodeService
from player_node._shelf import ModelShelf


def _exit_when_stdin_closes() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os._exit(0)  # a simulated site has nothing to save


def _players(recipe: Recipe, names: list[str]) -> list[Player]:
    sites = recipe.build()
    return [sites[name].player for name in names]


async def _host(players: list[Player]) -> None:
    shelf, anywhere = ModelShelf(), Address("127.0.0.1", 0)
    async with AsyncExitStack() as stack:
        services = [NodeService(player, shelf) for player in players]
        bound = [await stack.enter_async_context(serving(s, anywhere)) for s in services]
        print(json.dumps([address.port for address in bound]), flush=True)
        await asyncio.Event().wait()


def _main() -> None:
    recipe, names = sys.stdin.readline(), sys.stdin.readline()
    if names.endswith("\n"):
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
        asyncio.run(_host(_players(Recipe.from_json(recipe), json.loads(names))))


if __name__ == "__main__":
    _main()
