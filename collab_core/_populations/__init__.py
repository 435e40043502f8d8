"""Synthetic sites, whose true error can be known."""

from collections.abc import Callable

from collab_core._errors import InputError
from collab_core._populations import gaussian, stories
from collab_core._populations.site import Site

_Population = Callable[[int, int, int], list[Site]]  # players, dimension, seed

POPULATIONS: dict[str, _Population] = {
    "shifted": gaussian.shifted,
    "outliers": gaussian.outliers,
    "conflicting": gaussian.conflicting,
    "hospitals": stories.hospitals,
    "branches": stories.branches,
}
_MAX_PLAYERS = _MAX_DIMENSION = 4_096


def population(name: str, players: int, dimension: int, seed: int) -> list[Site]:
    if name not in POPULATIONS:
        raise InputError(
            f"There is no synthetic population {name!r}. Choose from {', '.join(POPULATIONS)}."
        )
    if not 1 <= players <= _MAX_PLAYERS:
        raise InputError(f"--players is {players}. Give a number from 1 to {_MAX_PLAYERS:,}.")
    if not 1 <= dimension <= _MAX_DIMENSION:
        raise InputError(f"--dimension is {dimension}. Give a number from 1 to {_MAX_DIMENSION:,}.")
    return POPULATIONS[name](players, dimension, seed)
