"""A group in which some site answers with sums."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.groups import Comparison, GroupFit
from collab_core.algorithms.task import Task
from collab_core.data.rows import Floats, Ints
from collab_core.learners.learner import SumFit
from collab_core.models.model import Model
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.thresholds import SHIFTS, at_shift
from collab_core.stats.calibrating import Scored


class SummedGroup(GroupFit):
    """A fit from sums. Its estimates are each site's own counts, of rows left out of the fit.

    Those count one class against all others, so only two classes get offsets.
    """

    def __init__(self, task: Task, sizes: Mapping[str, int], fit: SumFit) -> None:
        reference = task.run.reference
        others = [c for c in map(task.run.alignment.key, fit.model.classes) if c != reference]
        self.fit, self._is_binary = fit, len(others) == len(fit.model.classes) - 1 == 1
        self._tables = {site: held.table for site, held in fit.held_out.items()}
        super().__init__(task, sizes, (others[0] if self._is_binary else "", reference))

    @property
    def plain_model(self) -> Model:
        return self.fit.model

    @property
    def comparison(self) -> Comparison | None:
        """The error above its floor falls as 1/n, and the fit's own error is as far below it."""
        if self.fit.fitted_share < 1:  # that holds for leaving out one row at a time
            return None
        seen = sum(map(at_shift, self._tables.values()), Confusion())
        fitted = sum(held.fitted_mistakes for held in self.fit.held_out.values())
        small, excess = tuning.SMALL_FIT_SHARE, max(0, seen.mistakes - fitted) / 2
        worse = min(seen.rows, seen.mistakes + (1 / small - 1) * excess)
        return Comparison(seen.rows, worse, seen.mistakes, small, 1 - small)

    def fitted_share(self, site: str) -> float:
        return self.fit.fitted_share

    def mistakes_at(self, site: str) -> int:
        return self._held_out(site, self._to_even_odds(site)).mistakes

    def judged_at(self, site: str) -> int:
        return at_shift(self._tables[site]).rows

    def gradients(self) -> Steps[tuple[Floats, Floats]]:
        if self.fit.pulls is None:
            nothing = np.zeros((len(self.training_sites), 1))
            return nothing, nothing
        return (yield from self.fit.pulls())

    def covariance(self) -> Floats | None:
        return self.fit.covariance

    @cached_property
    def _scored(self) -> Mapping[str, Scored] | None:
        if any(len(table) < len(SHIFTS) for table in self._tables.values()):
            return None
        return {site: Scored.from_table(table) for site, table in self._tables.items()}

    def _offsets(self, site: str) -> Floats:
        return super()._offsets(site) if self._is_binary else np.zeros(2)

    def _table(self, site: str, shifts: Floats) -> Ints:
        nearest = abs(SHIFTS[:, None] + shifts[1] - shifts[0] - SHIFTS).argmin(axis=1)
        return np.asarray(self._tables[site][nearest])

    def _held_out(self, site: str, shifts: Floats) -> Confusion:
        has_thresholds = len(self._tables[site]) == len(SHIFTS)
        return at_shift(self._table(site, shifts) if has_thresholds else self._tables[site])
