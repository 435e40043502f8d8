"""Leaf sums over sites of which some add noise, weighed by how much each can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from collab_core.data.rows import Floats
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.boosting import Part, Shapes
from collab_core.protocol.sums.leaves import SumLeaves
from collab_core.protocol.sums.noisy import UNITS, NoisyLeafSums
from collab_core.protocol.sums.query import SumQuery
from collab_core.run.sums import TrainingSums, total

_LEAF_CURVATURE = 0.02  # of a typical leaf, for each of its site's rows


@dataclass(frozen=True, eq=False)
class Leaves:
    """By leaf and free class: the gradient and curvature, and the variance of the noise in each."""

    gradients: Floats
    hessians: Floats
    variance: float

    def __add__(self, other: "Leaves") -> "Leaves":
        return Leaves(
            self.gradients + other.gradients,
            self.hessians + other.hessians,
            self.variance + other.variance,
        )


class NoisySums:
    """`budgets` has the rho that each private site's training rows may spend."""

    def __init__(self, sums: TrainingSums, budgets: Mapping[str, float]) -> None:
        self._sums, self._budgets = sums, budgets
        self.noise_share = 0.0  # of the variance in a typical leaf of the latest sums

    def leaves(self, model: Model, shapes: Shapes, clip: float, share: float) -> Steps[Leaves]:
        """It spends that share of each budget."""
        exact, noisy = SumLeaves(model, Part.ALL, shapes), NoisyLeafSums(model, 1, shapes, clip)
        by_budget = {rho: noisy.spending(share * rho) for rho in set(self._budgets.values())}
        queries: dict[str, SumQuery[Any]] = {
            site: by_budget[self._budgets[site]] if site in self._budgets else exact
            for site in self._sums.spans
        }
        by_site = {}
        for site, reply in (yield from self._sums.each(queries)).items():
            if not isinstance(query := queries[site], NoisyLeafSums):
                by_site[site] = Leaves(reply.gradients, reply.hessians, 0.0)
                continue
            above, below = query.sums(reply)
            variance = 2 * (query.scale * clip / UNITS) ** 2
            # Where noise outweighs the rows' own chance, a site counts for less than its rows.
            chance = _LEAF_CURVATURE * len(self._sums.spans[site])
            weight = chance / (chance + variance)
            by_site[site] = Leaves(
                weight * (above - below).T, weight * (above + below).T / 2, weight**2 * variance
            )
        summed: Leaves = total(by_site)
        chance = float(summed.hessians.mean().clip(1e-9))
        self.noise_share = summed.variance / (summed.variance + chance)
        return summed
