"""A group in which some site answers with sums. Released rows are summed here, in the same way."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from collab_core.algorithms.steering.groups import FOLDS, Group, relative_pulls
from collab_core.algorithms.task import Task
from collab_core.data.rows import Floats, Ints, Rows
from collab_core.learners.logistic.learner import Logistic
from collab_core.learners.logistic.newton import Optimum, fit_from_sums
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.logistic import (
    Derivatives,
    HeldOut,
    Point,
    derivatives_at,
    held_out_at,
)
from collab_core.protocol.sums.moments import Moments, moments_of
from collab_core.protocol.sums.thresholds import confusions, shifts_for


class SummedGroup(Group):
    """Call `fit` first. `moments` are those of the sites that release no rows."""

    fitted_share = 1.0

    def __init__(
        self, task: Task, rows: Mapping[str, Rows], moments: Mapping[str, Moments]
    ) -> None:
        super().__init__(task)
        self._run, self._rows = task.run, rows
        self._moments = dict(sorted({**moments, **{s: moments_of(rows[s]) for s in rows}}.items()))
        self._spans = {site: range(len(summed)) for site, summed in self._moments.items()}
        self.training_sites, self.size = tuple(self._spans), sum(map(len, self._spans.values()))
        self._optimum: Optimum | None = None
        self._held_out: dict[str, HeldOut] = {}

    def fit(self, learner: Logistic) -> Steps[None]:
        design = learner.design(list(self._moments.values()))
        if design.is_constant:
            self._model = Model.constant(design.commonest)
            self._held_out = {
                site: self._always(design.commonest, site) for site in self.training_sites
            }
            return

        def total_at(point: Point) -> Steps[Derivatives]:
            first, *others = (yield from self._derivatives(self._spans, point)).values()
            return sum(others, first)

        self._optimum = optimum = yield from fit_from_sums(design, total_at)
        self._model = design.model(optimum.weights)
        point, covariance = optimum.point, optimum.covariance
        remote = {site: span for site, span in self._spans.items() if site not in self._rows}
        self._held_out = yield from self._run.sum_held_out(remote, point, covariance)
        for site, rows in self._rows.items():
            self._held_out[site] = held_out_at(point, covariance, rows, self._positive)

    @property
    def plain_model(self) -> Model:
        return self._model

    @property
    def small_fit_error(self) -> float:
        """The error above its floor falls as 1/n, and the fit's own error is as far below it."""
        fitted = sum(held.fitted_mistakes for held in self._held_out.values())
        excess = max(0, self.mistakes - fitted) / 2
        return min(1.0, (self.mistakes + (FOLDS - 1) * excess) / self.size)

    def mistakes_at(self, site: str) -> int:
        table = self._tables[site]
        return int(table[len(table) // 2, 1])

    def pulls(self) -> Steps[tuple[Floats, Floats]]:
        if self._optimum is None:
            return np.zeros((len(self.training_sites), 1)), np.zeros((len(self.training_sites), 1))
        cuts = {s: self._run.whole_blocks(s, len(span) / 2) for s, span in self._spans.items()}
        first = yield from self._pulls({s: span[cuts[s] :] for s, span in self._spans.items()})
        second = yield from self._pulls({s: span[: cuts[s]] for s, span in self._spans.items()})
        return first, second

    @cached_property
    def _tables(self) -> dict[str, Ints]:
        return {site: self._held_out[site].table for site in self.training_sites}

    def _pulls(self, spans: Mapping[str, range]) -> Steps[Floats]:
        assert self._optimum is not None
        point = self._optimum.point
        sums = yield from self._derivatives({s: span for s, span in spans.items() if span}, point)
        gradients, variances = np.zeros((len(spans), point.size)), np.zeros(len(spans))
        for i, site in enumerate(spans):
            if site in sums:
                gradients[i], variances[i] = (
                    sums[site].gradient,
                    sums[site].hessian.diagonal().mean(),
                )
        return relative_pulls(gradients, np.array([len(s) for s in spans.values()]), variances)

    def _derivatives(
        self, spans: Mapping[str, range], point: Point
    ) -> Steps[dict[str, Derivatives]]:
        remote = {site: span for site, span in spans.items() if site not in self._rows}
        sums = yield from self._run.sum_derivatives(remote, point)
        return {
            site: sums.get(site) or derivatives_at(point, self._rows[site][span.start : span.stop])
            for site, span in spans.items()
        }

    def _always(self, label: str, site: str) -> HeldOut:
        """How a constant model does, which the class counts tell."""
        counts = self._moments[site].classes
        classes = [label, *sorted({*counts, self._positive or label} - {label})]
        truth = np.repeat(np.arange(len(classes)), [counts.get(name, 0) for name in classes])
        scores = np.tile(np.where(np.arange(len(classes)), -1e9, 0.0), (len(truth), 1))
        positive = -1 if self._positive is None else classes.index(self._positive)
        table = confusions(scores, truth, positive, shifts_for(self._positive))
        return HeldOut(table, int(np.count_nonzero(truth)))
