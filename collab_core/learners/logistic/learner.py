"""Logistic regression as a learner, from rows or from sums."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from collab_core.base.errors import InputError, listing
from collab_core.data.rows import Floats, Kind, Rows
from collab_core.data.seeds import generator
from collab_core.learners.learner import SumFit, constant_fit, relative_gradients
from collab_core.learners.logistic import linear
from collab_core.learners.logistic.design import KNOTS, design_from
from collab_core.learners.logistic.quasi_newton import Optimum, minimise
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.policy import Share
from collab_core.protocol.queries import Floors, Steps
from collab_core.protocol.sums.derivatives import Derivatives, SumDerivatives
from collab_core.protocol.sums.held_out import SumHeldOut
from collab_core.protocol.sums.logistic import MAX_WEIGHTS, free_classes
from collab_core.protocol.sums.moments import Moments, SumMoments
from collab_core.protocol.sums.query import ROWS_AN_INPUT
from collab_core.run.sums import TrainingSums, total

_FEW_GRADIENTS = 10  # for which a site should have room, at the start of a fit
_STARVED = 3  # a site that refuses one of so many first gradients should lend another batch
_LOST_SHARE = 0.1  # of the rows, whose sites may be too small for a fit's inputs
_FLAT = 0.02  # of the largest spread of the inputs: a direction with less is left out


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
        if weights > MAX_WEIGHTS and any(site.share.sums and not site.privacy for site in sites):
            raise InputError(
                f"The learner could need {weights:,} weights here, and a fit from summaries may "
                f"have {MAX_WEIGHTS:,}. Drop columns or merge classes, or have sites share rows."
            )

    def needs(self, site: Description) -> tuple[int, int]:
        kinds = Counter(site.columns.values())
        per_number = 1 + len(KNOTS) if self.bends else 1
        inputs = 1 + per_number * kinds[Kind.NUMERIC] + 2 * kinds[Kind.CATEGORICAL]
        return ROWS_AN_INPUT * inputs, _FEW_GRADIENTS * inputs * free_classes(len(site.classes))

    def fit_from_sums(
        self, sums: TrainingSums, moments: Mapping[str, Moments], earlier: SumFit | None
    ) -> Steps[SumFit]:
        # Rare categories give way, so that at least the sites with most of the rows can answer.
        sizes = np.sort([len(its) for site, its in moments.items() if not sums.is_released(site)])
        smallest = sizes[np.searchsorted(sizes.cumsum(), _LOST_SHARE * sizes.sum())]
        design = design_from(
            total(moments), bends=self.bends, most_inputs=smallest // ROWS_AN_INPUT
        )
        spans: dict[str, range] = {}
        answered: Counter[str] = Counter()
        able: list[str] = []
        asked = 0

        def kept_share() -> float:
            return sum(len(moments[site]) for site in able) / len(total(moments))

        def total_at(query: SumDerivatives) -> Steps[Derivatives | None]:
            """Over the sites that answered first, or the losses could not be compared."""
            nonlocal asked, able
            replies = yield from sums.by_site(query, spans or None)
            asked += 1
            answered.update(able := list(replies))
            if not spans:
                spans.update({site: sums.spans[site] for site in replies})
            return total(replies) if replies and replies.keys() == spans.keys() else None

        fit = None
        if not design.is_constant:
            fit = yield from minimise(design, total_at, earlier.memory if earlier else None)
        # Small sites run out of room first, and the others then finish the fit without them.
        while fit and spans.keys() - able and kept_share() >= 1 - _LOST_SHARE:
            spans = {site: spans[site] for site in able}
            fit = (yield from minimise(design, total_at, fit)) or fit
        starved = [
            site
            for site, its in moments.items()
            if len(its) >= smallest and answered[site] < min(asked, _STARVED)
        ]
        if fit is None:
            return replace(constant_fit(moments, sums.positive), starved=starved)
        point = design.point(fit.weights)
        held_out = yield from sums.by_site(SumHeldOut(point, fit.covariance, sums.positive))
        pulls = partial(_pulls, sums, fit)
        covariance = None
        if len(design.class_counts) == 2:
            covariance = fit.covariance[:-1, :-1] / np.outer(design.scale, design.scale)
        model = design.model(fit.weights)
        return SumFit(model, held_out, pulls, memory=fit, covariance=covariance, starved=starved)


def _pulls(sums: TrainingSums, fit: Optimum) -> Steps[tuple[Floats, Floats]]:
    """A batch cannot be halved, so each site's gradient is split by noise of its own variance.

    The gradient plus that noise and the gradient less it are independent, as two halves would be.
    """
    point = fit.design.point(fit.weights)
    replies = yield from sums.by_site(SumDerivatives(point))
    gradients, sizes = np.zeros((len(sums.spans), point.size)), np.zeros(len(sums.spans), dtype=int)
    variances = np.zeros(len(sums.spans))
    for i, site in enumerate(sums.spans):
        if reply := replies.get(site):
            gradients[i], sizes[i], variances[i] = (
                reply.gradient,
                reply.rows,
                reply.curvature.mean(),
            )
    pulls = relative_gradients(gradients, sizes, variances)
    values, vectors = np.linalg.eigh(fit.second_moments)
    usable = values > _FLAT * values.max()
    whitened = pulls.reshape(len(pulls), point.free, -1) @ (
        vectors[:, usable] / np.sqrt(values[usable])
    )
    whitened = whitened.reshape(len(pulls), -1)
    noise = generator(0, point.sha256).normal(size=whitened.shape) * (sizes > 0)[:, None]
    return (whitened + noise) / math.sqrt(2), (whitened - noise) / math.sqrt(2)
