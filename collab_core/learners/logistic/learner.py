"""Logistic regression as a learner, from rows or from sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from collab_core.base.errors import InputError, listing
from collab_core.data.rows import MISSING_CODE, Floats, Kind, Rows
from collab_core.learners.learner import SumFit
from collab_core.learners.logistic import linear
from collab_core.learners.logistic.design import KNOTS, design_from
from collab_core.learners.logistic.newton import minimise
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Floors, Steps
from collab_core.protocol.sums.derivatives import SumDerivatives
from collab_core.protocol.sums.held_out import HeldOut, SumHeldOut
from collab_core.protocol.sums.logistic import MAX_WEIGHTS, free_classes
from collab_core.protocol.sums.moments import SumMoments
from collab_core.protocol.sums.thresholds import NO_CHANCE, confusions, shifts_for
from collab_core.run.sums import TrainingSums, total


@dataclass
class Logistic:
    """The `linear` learner or, with `bends` in each numeric column, `spline`."""

    bends: bool = False
    share = Share.SUMMARIES

    def __call__(self, rows: Rows) -> Model:
        if not self.bends:
            return linear.fit_linear(rows)
        design = design_from(SumMoments().compute(rows, Floors()), bends=True)
        if design.is_constant:
            return Model.constant(design.commonest)
        inputs = (design.encoder.encode(rows.features) - design.centre) / design.scale
        fit = linear.fit_estimator(inputs, rows.labels.codes_in(tuple(design.class_counts)))
        return design.model(np.column_stack([fit.coef_, fit.intercept_]))

    def check(self, sites: Sequence[Description]) -> None:
        if self.bends and (old := [site.name for site in sites if not site.revision]):
            raise InputError(f"{listing(old)} cannot score a spline. Upgrade it, or use linear.")
        numeric = {n for site in sites for n, kind in site.columns.items() if kind is Kind.NUMERIC}
        classes = {label for site in sites for label in site.classes}
        per_column = 2 + len(KNOTS) if self.bends else 2  # categories take what room is left
        weights = free_classes(len(classes)) * (len(numeric) * per_column + 1)
        if weights > MAX_WEIGHTS and any(site.share is self.share for site in sites):
            raise InputError(
                f"The learner could need {weights:,} weights here, and a fit from summaries may "
                f"have {MAX_WEIGHTS:,}. Drop columns or merge classes, or have sites share rows."
            )

    def fit_from_sums(self, sums: TrainingSums) -> Steps[SumFit]:
        design = design_from(total(sums.moments), bends=self.bends)
        if design.is_constant:
            label, moments = design.commonest, sums.moments.items()
            held_out = {site: _always(label, its.classes, sums.positive) for site, its in moments}
            return SumFit(Model.constant(label), held_out)
        fit = yield from minimise(design, lambda point: sums.total(SumDerivatives(point)))
        held_out = yield from sums.by_site(SumHeldOut(fit.point, fit.covariance, sums.positive))

        def gradients(spans: Mapping[str, range]) -> Steps[tuple[Floats, Floats]]:
            asked = {site: span for site, span in spans.items() if span}
            replies = yield from sums.by_site(SumDerivatives(fit.point), asked)
            rows, variances = np.zeros((len(spans), fit.point.size)), np.zeros(len(spans))
            for i, site in enumerate(spans):
                if reply := replies.get(site):
                    rows[i], variances[i] = reply.gradient, reply.hessian.diagonal().mean()
            return rows, variances

        return SumFit(design.model(fit.weights), held_out, gradients)


def _always(label: str, counts: Mapping[str, int], positive: str | None) -> HeldOut:
    """How a constant model does, which a site's class counts tell."""
    classes = [label, *sorted({*counts, positive or label} - {label})]
    truth = np.repeat(np.arange(len(classes)), [counts.get(name, 0) for name in classes])
    scores = np.tile(np.where(np.arange(len(classes)), NO_CHANCE, 0.0), (len(truth), 1))
    code = MISSING_CODE if positive is None else classes.index(positive)
    table = confusions(scores, truth, code, shifts_for(positive))
    return HeldOut(table, int(np.count_nonzero(truth)))
