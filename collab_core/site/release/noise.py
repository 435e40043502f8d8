"""Discrete Gaussian noise, and what it comes to in dp-epsilon. Both are OpenDP's."""

import math
from functools import cache
from typing import Any, Protocol

import numpy as np

from collab_core.data.rows import Ints
from collab_core.data.seeds import generator

_TABLE_REACH, _LARGEST_TABLED_SCALE = 12, 100


class Noise(Protocol):
    def add(self, cells: Ints, scale: float) -> Ints: ...


class SystemNoise(Noise):
    """From the system's generator. It cannot be seeded."""

    def add(self, cells: Ints, scale: float) -> Ints:
        return np.array(_gaussian(scale)(cells.tolist()), dtype=np.int64)


class SeededNoise(Noise):
    """The same law from a seed, so that a simulation can be repeated. It protects nothing."""

    def __init__(self, seed: int) -> None:
        self._rng = generator(seed, "noise")

    def add(self, cells: Ints, scale: float) -> Ints:
        if scale > _LARGEST_TABLED_SCALE:  # where rounding makes no difference that could be seen
            return cells + self._rng.normal(0, scale, len(cells)).round().astype(np.int64)
        reach = math.ceil(_TABLE_REACH * scale)
        values = np.arange(-reach, reach + 1)
        odds = np.exp(-((values / scale) ** 2) / 2)
        return np.asarray(cells + self._rng.choice(values, len(cells), p=odds / odds.sum()))


@cache
def dp_epsilon_of(rho: float, dp_delta: float) -> float:
    from opendp.combinators import make_zCDP_to_approxDP

    if not rho:
        return 0.0
    if rho > 100:  # too large for OpenDP's tighter conversion (Bun and Steinke, 2016)
        return rho + 2 * math.sqrt(-rho * math.log(dp_delta))
    sensitivity = math.nextafter(math.sqrt(2 * rho), math.inf)
    return float(make_zCDP_to_approxDP(_gaussian(1.0)).map(sensitivity).epsilon(dp_delta))


@cache
def rho_within(dp_epsilon: float, dp_delta: float) -> float:
    """The largest zero-concentrated budget that keeps within this one."""
    low, high = 0.0, dp_epsilon
    for _ in range(40):
        middle = (low + high) / 2
        is_within = dp_epsilon_of(middle, dp_delta) <= dp_epsilon
        low, high = (middle, high) if is_within else (low, middle)
    return low


def _gaussian(scale: float) -> Any:
    # Imported here, so that a site which shares rows does not wait for it.
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    whole_numbers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(whole_numbers, metrics.l2_distance(T="f64"), scale)
