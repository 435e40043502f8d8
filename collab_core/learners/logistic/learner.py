"""Logistic regression as a learner, from rows or from totals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from collab_core.base.errors import InputError
from collab_core.data.rows import Kind, Rows
from collab_core.learners.encoding import commonest_class
from collab_core.learners.learner import FOLDS, Scores, SumFit, SumLearner
from collab_core.learners.logistic import linear
from collab_core.learners.logistic.design import Curve, design_from, most_terms
from collab_core.learners.logistic.newton import EXACT_STEPS, Optimum, minimise
from collab_core.learners.logistic.penalty import LEAST_PENALTY
from collab_core.learners.survey import Survey
from collab_core.models.model import Model
from collab_core.models.rules import Linear, Rule
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.numbers import Numbers
from collab_core.outcomes.outcome import joint_outcome
from collab_core.protocol.description import Description
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.derivatives import MAX_TERMS
from collab_core.protocol.statistics.profile import Profile
from collab_core.protocol.sums import Fold
from collab_core.run.totals import Totals

_STEPS_A_FOLD = 4
# Portions of a fit's allowance. Higher: a truer unit or curve, and more noise in the weights.
_FOR_A_ROUGH_FIT, _FOR_REFINING = 0.12, 0.05
# Exact totals refine a unit again while it shrinks by more than this factor, up to so many times.
_SETTLED_UNIT, _MOST_REFINEMENTS = 3, 4
ERROR_A_LOSS = 0.5  # about how much the error rises with the log loss, near a good fit
_NOISE_A_TERM = 8  # rows for each term, over a total's noise: fewer rare categories, less noise


@dataclass
class Logistic(SumLearner):
    """The `linear` learner or, with bends in each numeric column, `spline`."""

    curve: Curve = Curve.LINE
    penalty: float | None = None  # unless the evidence sets it
    scores = Scores.LOG_ODDS
    levels = frozenset({ShareLevel.ROWS, ShareLevel.SUMMARIES, ShareLevel.TREES})

    def __call__(self, rows: Rows) -> Model:
        if self.curve is Curve.LINE:
            return linear.fit_linear(rows, self._own_penalty)
        design = design_from(Survey.of_rows(rows), self.curve, MAX_TERMS)
        if design.outcome.width == 1 or design.basis.size == 1:
            return commonest_class(rows)
        terms = design.basis.of_inputs(design.encoder.encode(rows.features))[:, :-1]
        fit = linear.fit_estimator(terms, design.outcome.truth(rows.labels), self._own_penalty)
        return design.model(np.column_stack([fit.coef_, fit.intercept_]))

    @property
    def _own_penalty(self) -> float | None:
        return None if self.penalty is None else max(self.penalty, LEAST_PENALTY)

    def smooth_fit(
        self, totals: Totals, survey: Survey, earlier: Optimum | None = None
    ) -> Steps[Optimum]:
        return smooth_fit(totals, survey, self.curve, earlier, penalty=self._own_penalty)

    def check(self, sites: Sequence[Description]) -> None:
        numeric = {n for site in sites for n, kind in site.columns.items() if kind is Kind.NUMERIC}
        most = most_terms(joint_outcome(site.outcome for site in sites))
        if len(numeric) >= most and any(site.share.sums for site in sites):
            raise InputError(
                f"There are {len(numeric):,} numeric columns, and with these classes a linear fit "
                f"from sums may have {most - 1:,}. Drop columns or merge classes, or have sites "
                "share rows."
            )

    def fit_from_sums(
        self, totals: Totals, survey: Survey, earlier: Optimum | None, rng: np.random.Generator
    ) -> Steps[SumFit]:
        fit = yield from self.smooth_fit(totals, survey, earlier)
        held_out = []
        for index in () if totals.noise else range(FOLDS):
            others = totals.among(Fold(FOLDS, index, others=True))
            without = (yield from minimise(others, fit, _STEPS_A_FOLD)) if others.rows else fit
            held_out.append((Fold(FOLDS, index), fit.design.model(without.weights)))
        model, optimism = fit.design.model(fit.weights), 2 * ERROR_A_LOSS * fit.excess_losses[0]
        return SumFit(model, fit, held_out, optimism, fit.is_drowned)

    def fit_widths(
        self, totals: Totals, survey: Survey, fit: SumFit, rng: np.random.Generator
    ) -> Steps[Rule]:
        outcome = fit.model.outcome
        assert isinstance(outcome, Numbers)
        design = replace(fit.optimum.design, outcome=outcome.with_intervals(), base=fit.model)
        found = yield from minimise(totals, Optimum(design, np.zeros(design.shape)))
        rule = design.model(found.weights).rule
        assert isinstance(rule, Linear)
        return rule


def smooth_fit(
    totals: Totals,
    survey: Survey,
    curve: Curve,
    earlier: Optimum | None,
    steps: int = EXACT_STEPS,
    penalty: float | None = None,
) -> Steps[Optimum]:
    """A number's unit, or an event's curve, is first refined by what a rough fit leaves over."""
    start = earlier or _first_guess(totals, survey, curve)
    start = replace(start, design=replace(start.design, penalty=penalty))
    if earlier or type(survey.outcome) is Classes:
        return (yield from minimise(totals, start, steps))
    for _ in range(1 if totals.noise else _MOST_REFINEMENTS):
        rough = yield from minimise(totals.within(_FOR_A_ROUGH_FIT), start, steps)
        profile = Profile.of(rough.design.model(rough.weights), noisy=bool(totals.noise))
        counts = profile.table((yield from totals.total(profile, _FOR_REFINING)).values)
        outcome, factor = rough.design.outcome.refined(counts, profile.edges, profile.cuts)
        start = Optimum(replace(rough.design, outcome=outcome), rough.weights * factor)
        if factor < _SETTLED_UNIT:
            break
    return (yield from minimise(totals.within(1 - _FOR_A_ROUGH_FIT - _FOR_REFINING), start, steps))


def _first_guess(totals: Totals, survey: Survey, curve: Curve) -> Optimum:
    """Each term adds to the noise of all the others, so noisy totals get fewer rare categories."""
    room = most_terms(survey.outcome)
    if len(survey.numbers) >= room:  # only trees get this far, and they then do all the work
        survey = replace(survey, numbers={})
    if totals.noise:
        of_numbers = len(survey.numbers) * (2 + len(curve.value))
        room = min(room, 1 + of_numbers + int(totals.rows / (_NOISE_A_TERM * totals.noise)))
    return Optimum.first(design_from(survey, curve, room), survey)
