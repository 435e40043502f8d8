"""The coefficients of a run that trained a linear model: which fit they come from, and when."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from collab_core.algorithms.task import Task
from collab_core.data.site_input import SITE
from collab_core.learners.groups.pool import Pool
from collab_core.learners.logistic.coefficients import Coefficients
from collab_core.learners.logistic.design import most_terms
from collab_core.learners.logistic.estimation import estimated_exactly, estimated_under_noise
from collab_core.learners.logistic.learner import Logistic
from collab_core.learners.survey import Survey
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.events import Events
from collab_core.protocol.queries import Steps

# Sites are weighted once their weights vary by more than this share. Less moves an estimate by
# far less than its standard error.
_UNEVEN = 0.15
_SURELY_OTHERS = 0.05  # under noise, a share of rows with no named level that is not just noise


def coefficients_of(task: Task, pool: Pool) -> Steps[Coefficients | None]:
    """Of all the training rows or, under noise, of the largest group of sites that share a fit."""
    learner, sites, outcome = pool.learner, pool.training_sites, task.run.outcome
    if not isinstance(learner, Logistic) or not sites or outcome.free != 1:
        return None
    fits, totals = pool.sum_fits, pool.totals(sites)
    if totals.noise:
        noisy = [its for its, fit in fits.items() if fit.optimum.noise]
        if not (sites := max(noisy, key=lambda its: sum(map(pool.size, its)), default=())):
            return None
    survey = pool.survey_of(sites)
    if totals.noise:
        found = estimated_under_noise(fits[sites].optimum, learner.penalty)
    elif task.run.may_refit and _can_be_fitted(survey):
        start = (
            fits[sites].optimum
            if sites in fits
            else (yield from learner.smooth_fit(totals, survey))
        )
        weights = {} if task.personalized else _site_weights(task, totals.sizes)
        found = yield from estimated_exactly(totals, start, weights, learner.penalty)
    else:
        return None
    least = _SURELY_OTHERS if found.is_noisy else 0.5 / survey.rows
    with_others = frozenset(
        its.column
        for its in found.encoder.categories
        if its.column != SITE
        and 1 - sum(survey.categories[its.column][level] for level in its.levels) > least
    )
    return replace(found, sites=sites, with_others=with_others) if found.encoder.width else None


def _can_be_fitted(survey: Survey) -> bool:
    outcome, shares = survey.outcome, survey.label_shares
    lacks_a_class = type(outcome) is Classes and (shares > 1e-9).sum() < 2
    lacks_a_class |= isinstance(outcome, Events) and bool(outcome.class_shares(shares)[1] < 1e-9)
    return not lacks_a_class and len(survey.numbers) < most_terms(survey.outcome)


def _site_weights(task: Task, lent: Mapping[str, int]) -> dict[str, float]:
    """They undo steering, so that each site counts by its table. Endless sites count alike."""
    sites = (task.run.sites[site] for site in lent)
    tables = np.array([site.stock.rows if site.stock else 1 for site in sites], dtype=float)
    rows = np.array(list(lent.values()), dtype=float)
    weights = tables / tables.sum() / (rows / rows.sum())
    is_uneven = np.average((weights - 1) ** 2, weights=rows) > _UNEVEN**2
    return dict(zip(lent, weights.tolist(), strict=True)) if is_uneven else {}
