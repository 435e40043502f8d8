"""Synthetic sites, whose true error can be known."""

from collections.abc import Callable

from collab_core.base.errors import InputError
from collab_core.data.domain import Domain
from collab_core.simulation.populations import boxes, gaussian, hard, stories
from collab_core.simulation.populations.site import NoisySite, Shape, SyntheticSite

POPULATIONS: dict[str, Callable[[Shape], list[SyntheticSite]]] = {
    "shifted": gaussian.shifted,
    "outliers": gaussian.outliers,
    "conflicting": gaussian.conflicting,
    "rare": gaussian.rare,
    "hospitals": stories.hospitals,
    "branches": stories.branches,
    "boxes": boxes.boxes,
    "lower-bound": hard.lower_bound,
    "uniform-convergence": hard.uniform_convergence,
}
DOMAINS: dict[str, Callable[[Shape], Domain]] = {
    "lower-bound": hard.lower_bound_domain,
    "uniform-convergence": hard.uniform_convergence_domain,
}


def population(name: str, shape: Shape) -> list[SyntheticSite]:
    if name not in POPULATIONS:
        raise InputError(
            f"There is no synthetic population {name!r}. Choose from {', '.join(POPULATIONS)}."
        )
    sites = POPULATIONS[name](shape)
    return [NoisySite(site, shape.noise) for site in sites] if shape.noise else sites
