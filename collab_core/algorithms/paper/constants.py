"""The two operations that the paper's algorithms are built from, whatever their sample sizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from collab_core.models.model import Model
from collab_core.protocol.queries import Steps

Players: TypeAlias = Sequence[str]
Mixture: TypeAlias = Mapping[str, float]  # weights by player; they need not add up to 1


class Constants(Protocol):
    def learn(self, mixtures: Sequence[Mixture], epsilon: float, delta: float) -> Steps[Model]:
        """Draw m(epsilon, delta) rows from each mixture, and fit one model to them all."""

    def test(self, f: Model, players: Players, epsilon: float, delta: float) -> Steps[set[str]]:
        """TEST: passes players where f's error is at most epsilon/2, and none above epsilon."""

    def can_stop(self, voters: Sequence[Model]) -> Steps[bool]:
        """Whether the remaining rounds of a vote may be skipped. Never so in the paper."""
        yield from ()
        return False


@dataclass(frozen=True)
class Learned:
    """A model for each player, and the players for whom the proof's conditions were met."""

    models: Mapping[str, Model]
    proven: set[str]


# Given constants, players, epsilon and delta.
Construction: TypeAlias = Callable[[Constants, Players, float, float], Steps[Learned]]


def uniform(players: Players) -> Mixture:
    return dict.fromkeys(players, 1.0)


def split(size: int, mixture: Mixture, rng: np.random.Generator) -> dict[str, int]:
    """A draw from a mixture, as the number of rows to ask of each player."""
    weights = np.array(list(mixture.values()))
    return dict(zip(mixture, rng.multinomial(size, weights / weights.sum()).tolist(), strict=True))
