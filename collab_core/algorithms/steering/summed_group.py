"""A group in which some site answers with sums."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.groups import GroupFit
from collab_core.algorithms.task import Task
from collab_core.data.rows import Floats, Ints
from collab_core.learners.learner import SumFit
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.thresholds import at_shift


class SummedGroup(GroupFit):
    """A fit from sums. Its estimates are each site's own counts, of rows left out of the fit."""

    def __init__(self, task: Task, sizes: Mapping[str, int], fit: SumFit) -> None:
        super().__init__(task, sizes)
        self.fit, self.fitted_share = fit, fit.fitted_share

    @property
    def plain_model(self) -> Model:
        return self.fit.model

    @property
    def small_fit_error(self) -> float | None:
        """The error above its floor falls as 1/n, and the fit's own error is as far below it."""
        if self.fitted_share < 1:  # that holds for leaving out one row at a time
            return None
        fitted = sum(held.fitted_mistakes for held in self.fit.held_out.values())
        excess = max(0, self.mistakes - fitted) / 2
        return min(1.0, (self.mistakes + (tuning.FOLDS - 1) * excess) / self.judged)

    def mistakes_at(self, site: str) -> int:
        return at_shift(self._tables[site]).mistakes

    def gradients(self) -> Steps[tuple[Floats, Floats]]:
        if self.fit.pulls is None:
            nothing = np.zeros((len(self.training_sites), 1))
            return nothing, nothing
        return (yield from self.fit.pulls())

    @cached_property
    def _tables(self) -> dict[str, Ints]:
        return {site: held.table for site, held in self.fit.held_out.items()}
