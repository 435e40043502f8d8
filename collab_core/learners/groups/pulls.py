"""How each site would move a shared model, which shows whether some want a model of their own.

Sites that want different models pull in opposite directions (Sattler, Mueller and Samek's clustered
federated learning). Half of the evidence proposes a split and the other half judges it, or chance
alone would seem to justify one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from collab_core.data.rows import Floats, Ints
from collab_core.learners.logistic.newton import Optimum
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.derivatives import Gradient
from collab_core.run.totals import Totals

Sites: TypeAlias = tuple[str, ...]
_FLAT = 0.02  # of the largest spread of the terms: a direction with less is left out


@dataclass(frozen=True, eq=False)
class Pulls:
    """A line for each training site, twice over. Chance alone gives each entry a variance of 1."""

    sites: Sites
    proposing: Floats
    judging: Floats
    loss_a_unit: float = 0.0  # about what a split saves a row, for each squared unit of agreement

    def among(self, sites: Sequence[str]) -> "Pulls":
        """On a model that only these shared."""
        chosen = [i for i, site in enumerate(self.sites) if site in sites]
        proposing, judging = (
            its[chosen] - its[chosen].mean(axis=0) for its in (self.proposing, self.judging)
        )
        loss = self.loss_a_unit * len(self.sites) / len(chosen)
        own = tuple(self.sites[i] for i in chosen)
        return replace(self, sites=own, proposing=proposing, judging=judging, loss_a_unit=loss)

    def halves(self, sites: Sequence[str]) -> tuple[list[Sites], float]:
        """The likeliest split of these, and how far the two halves of the evidence agree on it."""
        if len(self.sites) < 2 or not self.proposing.size:
            return [], 0
        direction = np.linalg.svd(self.proposing, full_matrices=False).Vh[0]
        along = self.proposing @ direction
        agreement = along @ (self.judging @ direction) / max(np.linalg.norm(along), 1e-12)
        side = dict(zip(self.sites, along > 0, strict=True))
        if len(set(side.values())) < 2:
            return [], 0
        larger = sum(side.values()) * 2 > len(side)  # sites without rows follow the majority
        halves = [
            tuple(s for s in sites if side.get(s, larger) == which) for which in (False, True)
        ]
        return halves, float(agreement)


def relative_gradients(sums: Floats, sizes: Ints, variances: Floats) -> Floats:
    """Centred over sites, and scaled so that chance alone gives each entry unit variance."""
    centred = sums - sizes[:, None] * sums.sum(axis=0) / max(1, sizes.sum())
    return np.asarray(centred / np.sqrt(variances + 1).reshape(len(sums), -1))


def pulls_on(fit: Optimum, totals: Totals, rng: np.random.Generator) -> Steps[Pulls]:
    """From each site's own gradient, less what an offset of its own would take up."""
    design, a_row = fit.design, np.asarray(fit.hessians) / fit.rows
    by_site = yield from totals.each(Gradient(design.model(fit.weights), design.basis, fit.clip))
    gradients = np.array([total.values.reshape(design.shape) for total in by_site.values()])
    sizes, noise = np.transpose([(total.rows, total.noise**2) for total in by_site.values()])
    lean = a_row[:, :-1, -1] / a_row[:, -1:, -1]
    values, vectors = np.linalg.eigh(a_row[:, :-1, :-1] - lean[:, :, None] * a_row[:, -1:, :-1])
    usable = values > _FLAT * values.max(initial=0)
    turned = np.einsum("sci,cij->scj", gradients[..., :-1] - lean * gradients[..., -1:], vectors)
    chance = np.outer(sizes, values[usable])
    pulls = relative_gradients(turned[:, usable], sizes.astype(int), chance + noise[:, None])
    # A sum cannot be halved. But with more noise added, and with that noise taken away, it gives
    # two that are as independent as halves would be.
    more = rng.normal(size=pulls.shape)
    inflation = 1 + noise.sum() * usable.sum() / max(chance.sum(), 1e-9)
    halves = (pulls + more) / math.sqrt(2), (pulls - more) / math.sqrt(2)
    return Pulls(tuple(by_site), *halves, float(inflation / sizes.sum()))
