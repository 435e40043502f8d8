"""A group in which some site answers with sums."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from collab_core.algorithms.steering import tuning
from collab_core.algorithms.steering.groups import GroupFit, relative_gradients
from collab_core.algorithms.task import Task
from collab_core.data.rows import Floats, Ints
from collab_core.learners.learner import SumFit
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.thresholds import at_shift


class SummedGroup(GroupFit):
    """A fit from sums. Its estimates are each site's own leave-one-out counts."""

    fitted_share = 1.0

    def __init__(self, task: Task, spans: Mapping[str, range], fit: SumFit) -> None:
        super().__init__(task, {site: len(span) for site, span in spans.items()})
        self._run, self._spans, self._fit = task.run, spans, fit

    @property
    def plain_model(self) -> Model:
        return self._fit.model

    @property
    def small_fit_error(self) -> float:
        """The error above its floor falls as 1/n, and the fit's own error is as far below it."""
        fitted = sum(held.fitted_mistakes for held in self._fit.held_out.values())
        excess = max(0, self.mistakes - fitted) / 2
        return min(1.0, (self.mistakes + (tuning.FOLDS - 1) * excess) / self.size)

    def mistakes_at(self, site: str) -> int:
        return at_shift(self._tables[site]).mistakes

    def gradients(self) -> Steps[tuple[Floats, Floats]]:
        cuts = {s: self._run.whole_blocks(s, len(span) / 2) for s, span in self._spans.items()}
        first = yield from self._gradients({s: span[cuts[s] :] for s, span in self._spans.items()})
        second = yield from self._gradients({s: span[: cuts[s]] for s, span in self._spans.items()})
        return first, second

    @cached_property
    def _tables(self) -> dict[str, Ints]:
        return {site: held.table for site, held in self._fit.held_out.items()}

    def _gradients(self, spans: Mapping[str, range]) -> Steps[Floats]:
        if self._fit.gradients is None:
            return np.zeros((len(spans), 1))
        sums, variances = yield from self._fit.gradients(spans)
        return relative_gradients(sums, np.array([len(s) for s in spans.values()]), variances)
