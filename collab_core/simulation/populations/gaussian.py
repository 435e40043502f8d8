"""Gaussian sites labelled by a halfspace through the origin."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from collab_core.data.rows import Coded, Features, Floats, Rows
from collab_core.data.seeds import generator
from collab_core.simulation.populations.site import Shape, SyntheticSite, numbered

CLASSES = ("0", "1")
_EASY_DIMENSIONS = 4
_RARE_SHARE = 0.03


@dataclass(frozen=True, eq=False)
class GaussianSite:
    """x = mean + spread * z for a standard normal z, and the label is [target . x > cut]."""

    name: str
    columns: tuple[str, ...]
    mean: Floats
    spread: Floats
    target: Floats
    label: str = "label"
    cut: float = 0.0

    def draw(self, rng: np.random.Generator, size: int) -> Rows:
        x = self.mean + self.spread * rng.standard_normal((size, len(self.columns)))
        labels = Coded(CLASSES, (x @ self.target > self.cut).astype(np.int32))
        return Rows(Features(self.columns, x), labels)


def shifted(shape: Shape) -> list[SyntheticSite]:
    """Every site has its own means and spreads."""
    return list(_shifted(shape))


def outliers(shape: Shape) -> list[SyntheticSite]:
    """One site in 16 varies in every feature, and the rest in only the first four."""
    hard, dimension = max(1, shape.players // 16), shape.dimension
    narrow = (np.arange(dimension) < _EASY_DIMENSIONS).astype(float)
    return [
        replace(site, mean=np.zeros(dimension), spread=np.ones(dimension) if i < hard else narrow)
        for i, site in enumerate(_shifted(shape))
    ]


def conflicting(shape: Shape) -> list[SyntheticSite]:
    """As `shifted`, but every second site follows another target, so no one model serves all."""
    other = _direction(generator(shape.seed, "second target"), shape.dimension)
    sites = _shifted(shape)
    return [replace(site, target=other) if i % 2 else site for i, site in enumerate(sites)]


def rare(shape: Shape) -> list[SyntheticSite]:
    """As `shifted`, but 3% of every site's rows are positive."""
    cut, sites = NormalDist().inv_cdf(1 - _RARE_SHARE), []
    for site in _shifted(shape):
        mean = site.mean - (site.mean @ site.target) * site.target
        spread = site.spread / np.linalg.norm(site.target * site.spread)
        sites.append(replace(site, mean=mean, spread=spread, cut=cut))
    return list(sites)


def _shifted(shape: Shape) -> list[GaussianSite]:
    rng, dimension = generator(shape.seed, "population"), shape.dimension
    columns, target = tuple(numbered("x", dimension)), _direction(rng, dimension)
    return [
        GaussianSite(
            name, columns, rng.normal(0, 0.5, dimension), rng.lognormal(0, 0.3, dimension), target
        )
        for name in numbered("site-", shape.players)
    ]


def _direction(rng: np.random.Generator, dimension: int) -> Floats:
    vector = rng.standard_normal(dimension)
    return vector / np.linalg.norm(vector)
