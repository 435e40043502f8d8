"""What is exported: one site's model, with its reading of columns and its calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold
from collab_core.models.model import Model, Vote
from collab_core.models.rules import LEAF, Trees
from collab_core.outcomes.calibration import Calibration
from coordinator.export.columns import Column, columns_of
from coordinator.predict.predictor import Predictor
from coordinator.predict.readings import flags_in
from coordinator.predict.scoring import conventions

_MAX_NODES = 5_000_000  # far below protobuf's 2 GB and SQLite's 1 GB


@dataclass(frozen=True)
class SiteModel:
    """The model that `predict` uses for rows from `site`."""

    predictor: Predictor
    site: str | None
    model: Model
    columns: Mapping[str, Column]  # by their names in `model.exact`
    calibration: Calibration | None
    disputed_gaps: tuple[str, ...]  # markers that only some sites have, which are left out

    @classmethod
    def of(cls, predictor: Predictor, site: str | None) -> Self:
        if not predictor.is_data:
            raise InputError("Your own estimator is code, and cannot be exported. Convert it.")
        try:
            model = predictor.model_for(site)
        except InputError:
            problem = f"There is no site {site!r}" if site else "This model is personalized"
            sites = listing(map(repr, predictor.by_site), 20)
            raise InputError(f"{problem}. With --site, choose from {sites}.") from None
        formats, missing, disputed = conventions(predictor, site)
        calibration = predictor.calibration_for(site) if predictor.calibrations else None
        columns = columns_of(model, formats, missing, flags_in(predictor.readings.values()))
        found = cls(predictor, site, model, columns, calibration, tuple(disputed))
        nodes = sum(_written_nodes(v.rule) for v in found.voters if isinstance(v.rule, Trees))
        if nodes > _MAX_NODES:
            raise InputError(
                f"The model's trees have {nodes:,} nodes, and an export holds up to "
                f"{_MAX_NODES:,}. Use `collab-pac predict`, or train with a smaller --budget."
            )
        return found

    @property
    def uncertified(self) -> list[str]:
        """Those of the sites that it is for."""
        certified = {fold(name) for name in self.predictor.certified_at}
        sites = [self.site] if self.site else self.predictor.by_site
        return [name for name in sites if fold(name) not in certified]

    @property
    def is_vote(self) -> bool:
        return isinstance(self.model.rule, Vote)

    @property
    def voters(self) -> tuple[Model, ...]:
        """The members of `model.exact`, or that model alone. Each is linear or trees."""
        exact = self.model.exact
        return exact.rule.members if isinstance(exact.rule, Vote) else (exact,)

    @property
    def probability_names(self) -> tuple[str, ...]:
        """The classes that get a probability: the run's, even those that this model lacks."""
        return self.predictor.outcome.names


def _written_nodes(trees: Trees) -> int:
    """Splits may share a child, which an export then writes once for each."""
    sizes, left, right = [1] * len(trees.feature), trees.left.tolist(), trees.right.tolist()
    for node in reversed((trees.feature != LEAF).nonzero()[0].tolist()):
        sizes[node] += sizes[left[node]] + sizes[right[node]]
    return sum(sizes[root] for root in trees.roots)
