"""Joining an algorithm to its sites."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from collab_core.protocol.description import Description
from collab_core.protocol.queries import Reply, Steps, Wave
from collab_core.site.player import Player

_T = TypeVar("_T")


class Network(Protocol):
    def describe(self) -> list[Description]: ...

    def exchange(self, wave: Wave) -> Sequence[Reply]:
        """Answer the whole wave, in its own order, so that timing never shapes a run."""


class MemoryNetwork(Network):
    def __init__(self, players: Iterable[Player]) -> None:
        self._players = {player.description.name: player for player in players}

    def describe(self) -> list[Description]:
        return [player.description for player in self._players.values()]

    def exchange(self, wave: Wave) -> Sequence[Reply]:
        return [self._players[site].answer(query) for site, query in wave]


def drive(steps: Steps[_T], network: Network) -> _T:
    try:
        wave = next(steps)
        while True:
            wave = steps.send(network.exchange(wave))
    except StopIteration as finished:
        result: _T = finished.value
        return result
