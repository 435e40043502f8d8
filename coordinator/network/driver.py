"""Joining an algorithm to its sites."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeVar

from collab_core.protocol.description import Description
from collab_core.protocol.labels import LabelProgress
from collab_core.protocol.queries import Steps, Wave
from collab_core.site.player import Player

_T = TypeVar("_T")


class Network(Protocol):
    """A run's sites, wherever they are."""

    def describe(self) -> list[Description]: ...

    def exchange(self, wave: Wave) -> Sequence[Any]:
        """Answer the whole wave, in its own order, so that timing never shapes a run."""

    def labels_so_far(self) -> dict[str, LabelProgress]:
        """What each site last said while a run waited for it, for a run that stops there."""
        return {}


class MemoryNetwork(Network):
    """Players in this process."""

    def __init__(self, players: Iterable[Player]) -> None:
        self._players = {player.description.name: player for player in players}

    def describe(self) -> list[Description]:
        return [player.description for player in self._players.values()]

    def exchange(self, wave: Wave) -> Sequence[Any]:
        return [self._players[site].answer(query) for site, query in wave]


def drive(steps: Steps[_T], network: Network) -> _T:
    """Run an algorithm's steps to their end, sending each wave over the network."""
    try:
        wave = next(steps)
        while True:
            wave = steps.send(network.exchange(wave))
    except StopIteration as finished:
        result: _T = finished.value
        return result
