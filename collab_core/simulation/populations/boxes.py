"""Uniform sites labelled by one axis-aligned box."""

from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import Coded, Features, Floats, Rows
from collab_core.data.seeds import generator
from collab_core.simulation.populations.site import Shape, SyntheticSite, numbered


@dataclass(frozen=True, eq=False)
class _BoxSite:
    """x is uniform from `low` to `high`, and the label is 1 inside the unit cube."""

    name: str
    columns: tuple[str, ...]
    low: Floats
    high: Floats
    label: str = "label"

    def draw(self, rng: np.random.Generator, size: int) -> Rows:
        x = self.low + (self.high - self.low) * rng.random((size, len(self.columns)))
        inside = ((x >= 0) & (x <= 1)).all(axis=1)
        return Rows(Features(self.columns, x), Coded(("0", "1"), np.asarray(inside, np.int32)))


def boxes(shape: Shape) -> list[SyntheticSite]:
    """Each site overhangs each wall by its own amount. About half of its rows are inside."""
    rng, columns = generator(shape.seed, "population"), tuple(numbered("x", shape.dimension))
    mean_overhang = (2 ** (1 / shape.dimension) - 1) / 2
    sites: list[SyntheticSite] = []
    for name in numbered("site-", shape.players):
        below, above = rng.uniform(0, 2 * mean_overhang, (2, shape.dimension))
        sites.append(_BoxSite(name, columns, -below, 1 + above))
    return sites
