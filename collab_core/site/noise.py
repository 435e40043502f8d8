"""Integer noise and its cost, by OpenDP. Only a site with a privacy budget loads it."""

import math
from functools import cache, lru_cache
from typing import Any, Protocol

import numpy as np

from collab_core.base.extras import needs_extra
from collab_core.data.rows import Ints
from collab_core.data.seeds import generator
from collab_core.protocol.sums.noisy import Mechanism

with needs_extra("privacy", "--dp-epsilon"):
    from opendp import combinators, domains, measurements, metrics, mod

mod.enable_features("contrib")


class Noise(Protocol):
    def add(self, cells: Ints, mechanism: Mechanism, scale: float, request: str) -> Ints: ...


class SystemNoise(Noise):
    """From the system's generator. It cannot be seeded."""

    def add(self, cells: Ints, mechanism: Mechanism, scale: float, request: str) -> Ints:
        return np.array(_measurement(mechanism, scale)(cells.tolist()), dtype=np.int64)


class SeededNoise(Noise):
    """The same laws from a seed, so that a simulation can be repeated. It protects nothing."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def add(self, cells: Ints, mechanism: Mechanism, scale: float, request: str) -> Ints:
        rng = generator(self._seed, request)
        if mechanism is Mechanism.GAUSSIAN:
            return cells + rng.normal(0, scale, len(cells)).round().astype(np.int64)
        up, down = rng.geometric(-math.expm1(-1 / scale), (2, len(cells)))
        return np.asarray(cells + up - down)


def cost(mechanism: Mechanism, scale: float, sensitivity: float) -> float:
    """In dp-epsilon for Laplace noise, and in rho for Gaussian."""
    is_laplace = mechanism is Mechanism.LAPLACE
    return float(
        _measurement(mechanism, scale).map(math.ceil(sensitivity) if is_laplace else sensitivity)
    )


@cache
def dp_epsilon_of(rho: float, dp_delta: float) -> float:
    if not rho:
        return 0.0
    profile = combinators.make_zCDP_to_approxDP(_measurement(Mechanism.GAUSSIAN, 1.0))
    return float(profile.map(math.nextafter(math.sqrt(2 * rho), math.inf)).epsilon(dp_delta))


@cache
def rho_within(dp_epsilon: float, dp_delta: float) -> float:
    low, high = 0.0, dp_epsilon
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if dp_epsilon_of(middle, dp_delta) <= dp_epsilon else (low, middle)
        )
    return low


@lru_cache(maxsize=256)
def _measurement(mechanism: Mechanism, scale: float) -> Any:
    whole_numbers = domains.vector_domain(domains.atom_domain(T="i64"))
    if mechanism is Mechanism.LAPLACE:
        return measurements.make_laplace(whole_numbers, metrics.l1_distance(T="i64"), scale)
    return measurements.make_gaussian(whole_numbers, metrics.l2_distance(T="f64"), scale)
