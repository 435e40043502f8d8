"""Joining an algorithm to its sites."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from collab_core.base.errors import CollabError
from collab_core.protocol.description import Description
from collab_core.protocol.labels import LabelProgress
from collab_core.protocol.queries import Request, Steps, Wave
from collab_core.protocol.usage import AboutRun
from collab_core.site.player import Player

_T = TypeVar("_T")


class Attendance(NamedTuple):
    place: str
    name: str | None  # if it is known
    answer: Description | CollabError


class Network(Protocol):
    """A run's sites, wherever they are."""

    def describe(self) -> list[Description]: ...

    def exchange(self, wave: Wave) -> Sequence[Any]:
        """Answer the whole wave, in its own order, so that timing never shapes a run."""

    def roll_call(self) -> list[Attendance]:
        """As `describe`, but a site that fails does not keep the others from answering."""
        return [Attendance(site.name, site.name, site) for site in self.describe()]

    def try_exchange(self, wave: Wave) -> Sequence[Any]:
        """As `exchange`, with a CollabError in place of each reply that could not be had."""
        replies: list[Any] = []
        for request in wave:
            try:
                replies += self.exchange([request])
            except CollabError as error:
                replies.append(error)
        return replies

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


def drive_each(steps: Mapping[str, Steps[None]], network: Network) -> dict[str, CollabError]:
    """Runs each site's own steps side by side, and gives the error that stopped any of them.

    Each of their waves must be one request.
    """
    errors: dict[str, CollabError] = {}
    replies: dict[str, Any] = dict.fromkeys(steps)
    while replies:
        wave: list[tuple[str, Request | AboutRun]] = []
        for site, reply in replies.items():
            try:
                with suppress(StopIteration):
                    wave += next(steps[site]) if reply is None else steps[site].send([reply])
            except CollabError as error:
                errors[site] = error
        outcomes = dict(zip(dict(wave), network.try_exchange(wave), strict=True))
        errors |= {site: its for site, its in outcomes.items() if isinstance(its, CollabError)}
        replies = {site: its for site, its in outcomes.items() if site not in errors}
    return errors
