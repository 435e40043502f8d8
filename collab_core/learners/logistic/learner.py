"""The learners that can be fitted from summaries as well as from rows: `linear` and `spline`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import Kind, Rows
from collab_core.learners.logistic import linear
from collab_core.learners.logistic.design import KNOTS, Design, design_from
from collab_core.models.model import Model
from collab_core.protocol.description import Description
from collab_core.protocol.sums.logistic import free_classes
from collab_core.protocol.sums.moments import Moments, moments_of


@dataclass(frozen=True)
class Logistic:
    bends: bool = False

    def __call__(self, rows: Rows) -> Model:
        if not self.bends:
            return linear.fit_linear(rows)
        design = self.design([moments_of(rows)])
        if design.is_constant:
            return Model.constant(design.commonest)
        inputs = (design.encoder.encode(rows.features) - design.centre) / design.scale
        fit = linear.fit_estimator(inputs, rows.labels.codes_in(tuple(design.class_counts)))
        return design.model(np.column_stack([fit.coef_, fit.intercept_]))

    def design(self, moments: Sequence[Moments]) -> Design:
        return design_from(moments, bends=self.bends)

    def most_weights(self, sites: Sequence[Description]) -> int:
        """Apart from categories, which take what room is left."""
        numeric = {n for site in sites for n, kind in site.columns.items() if kind is Kind.NUMERIC}
        classes = {label for site in sites for label in site.classes}
        return free_classes(len(classes)) * (len(numeric) * (2 + self.bends * len(KNOTS)) + 1)
