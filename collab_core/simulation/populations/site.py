"""What all synthetic sites have in common."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.rows import Coded, Rows

_MAX_PLAYERS = _MAX_DIMENSION = 4_096


@dataclass(frozen=True)
class Shape:
    """A population's parameters. Only the instances of Section 4 depend on epsilon."""

    players: int
    dimension: int
    seed: int
    noise: float = 0.0
    epsilon: float = 0.05

    def __post_init__(self) -> None:
        for option, value, limit in [
            ("--players", self.players, _MAX_PLAYERS),
            ("--dimension", self.dimension, _MAX_DIMENSION),
        ]:
            if not 1 <= value <= limit:
                raise InputError(f"{option} is {value}. Give a number from 1 to {limit:,}.")
        if not 0 <= self.noise <= 0.5:
            raise InputError(f"--noise is {self.noise:g}. Give a probability from 0 to 0.5.")


class SyntheticSite(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def label(self) -> str: ...

    def draw(self, rng: np.random.Generator, size: int) -> Rows: ...


@dataclass(frozen=True)
class NoisySite:
    """Another site, with each of its labels flipped with probability `noise`."""

    clean: SyntheticSite
    noise: float

    @property
    def name(self) -> str:
        return self.clean.name

    @property
    def label(self) -> str:
        return self.clean.label

    def draw(self, rng: np.random.Generator, size: int) -> Rows:
        rows = self.clean.draw(rng, size)
        flipped = rows.labels.codes ^ (rng.random(size) < self.noise)
        return Rows(rows.features, Coded(rows.labels.levels, flipped))


def numbered(prefix: str, count: int) -> list[str]:
    """Names that sort in their own order."""
    return [f"{prefix}{i:0{len(str(count))}}" for i in range(1, count + 1)]
