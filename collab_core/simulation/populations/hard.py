"""The instances behind the lower bounds of Section 4."""

from dataclasses import dataclass

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.domain import POINT_CLASSES, POINT_COLUMN, Domain
from collab_core.data.rows import Coded, Features, Floats, Ints, Rows
from collab_core.data.seeds import generator
from collab_core.simulation.populations.site import Shape, SyntheticSite, numbered

BOTTOM = "bottom"  # the point that every hypothesis maps to 0


@dataclass(frozen=True, eq=False)
class PointSite:
    """Each of its own points has probability `mass`, and BOTTOM has the rest."""

    name: str
    points: tuple[str, ...]
    mass: float
    positive: bool
    label: str = "label"

    @property
    def chances(self) -> Floats:
        own = np.full(len(self.points), self.mass)
        return np.append(max(0.0, 1 - own.sum()), own)

    def rows_at(self, codes: Ints) -> Rows:
        """Code 0 is BOTTOM."""
        column = {POINT_COLUMN: Coded((BOTTOM, *self.points), codes)}
        labels = Coded(POINT_CLASSES, ((codes > 0) & self.positive).astype(np.int32))
        return Rows(Features((), np.empty((len(codes), 0)), column), labels)

    def draw(self, rng: np.random.Generator, size: int) -> Rows:
        return self.rows_at(rng.choice(len(self.points) + 1, size, p=self.chances))


def lower_bound_domain(shape: Shape) -> Domain:
    return Domain([(point,) for point in numbered("p", shape.players)], shape.players)


def lower_bound(shape: Shape) -> list[SyntheticSite]:
    """Theorem 4.1. Half the players, at random, show their one point with probability 2 epsilon."""
    rng = generator(shape.seed, "population")
    names, domain = numbered("site-", shape.players), lower_bound_domain(shape)
    return [
        PointSite(name, points, _mass(shape) * int(rng.integers(2)), bool(rng.integers(2)))
        for name, points in zip(names, domain.points_by_player, strict=True)
    ]


def uniform_convergence_domain(shape: Shape) -> Domain:
    prefixes = numbered("p", shape.players)
    return Domain([tuple(numbered(f"{p}-", shape.dimension)) for p in prefixes], shape.dimension)


def uniform_convergence(shape: Shape) -> list[SyntheticSite]:
    """Theorem 4.5. Each player has d points that share probability 2 epsilon; every label is 0."""
    names, domain = numbered("site-", shape.players), uniform_convergence_domain(shape)
    return [
        PointSite(name, points, _mass(shape) / shape.dimension, positive=False)
        for name, points in zip(names, domain.points_by_player, strict=True)
    ]


def _mass(shape: Shape) -> float:
    if shape.epsilon > 0.5:
        raise InputError("This population gives its points probability 2 epsilon. Use at most 0.5.")
    return 2 * shape.epsilon
