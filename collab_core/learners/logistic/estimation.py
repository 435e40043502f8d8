"""Coefficients to publish, from the same totals that train a model.

A model only has to predict, so its fit stops early and may be shrunk hard. Without noise, the same
rows are fitted again to the last digit. With noise they cannot be asked again, so the shrinking is
undone from what the model's own fit has learned.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from collab_core.data.rows import Bools, Floats
from collab_core.data.site_input import SITE
from collab_core.learners.logistic.coefficients import Checks, Coefficients
from collab_core.learners.logistic.design import Design
from collab_core.learners.logistic.newton import Optimum
from collab_core.learners.logistic.penalty import LEAST_PENALTY
from collab_core.outcomes.numbers import CURVATURE, Numbers, middles_of
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.derivatives import Basis, Curvature, Gradient
from collab_core.protocol.statistics.profile import Profile
from collab_core.protocol.statistics.statistic import Statistic
from collab_core.run.totals import Totals

_MOST_STEPS, _LONGEST_STEP = 20, 3
_SETTLED = 3e-6  # for each term, the square of a step in standard errors. Rounding leaves a tenth.
_FLAT = 1e-6  # a curvature for each row, which is twenty times what rounding leaves
_FAINT = 5e-3  # and one at which rounding no longer shows in an estimate
_LONGEST_TERMS = 100.0  # in standard deviations. A row that is further out counts for less.
_LEAST_SQUARES = 300.0  # a reach that makes Huber's loss the squared one
_SITES_LOST = 0.1  # the share of the intercepts that noise may hide, before slopes suffer from it
_INLIERS = 0.85  # the share of rows that give Huber's loss its curvature


@dataclass(frozen=True)
class _Sums:
    """Exact totals, in which each site's rows have its weight."""

    totals: Totals
    weights: Mapping[str, float]
    lens: Floats | None = None  # through which gradients are taken: see `_lens`

    def of(self, statistic: Statistic) -> Steps[Floats]:
        """Two lines: the sum with the weights, and with their squares."""
        if not self.weights:
            return np.array([(yield from self.totals.total(statistic)).values] * 2)
        each = yield from self.totals.each(statistic)
        factors = np.array([self.weights[site] for site in each])
        return np.asarray(np.array([factors, factors**2]) @ [its.values for its in each.values()])

    def gradient(self, design: Design, weights: Floats) -> Steps[Floats]:
        basis = design.basis
        if self.lens is not None:
            basis = Basis.of(basis.centre, basis.matrix @ self.lens[:-1, :-1])
        seen = (yield from self.of(Gradient(design.model(weights[None]), basis, _clip(design))))[0]
        return np.asarray(seen if self.lens is None else np.linalg.solve(self.lens, seen))

    def curvatures(self, design: Design, weights: Floats) -> Steps[list[Floats]]:
        model, most = design.model(weights[None]), _LONGEST_TERMS**2 / 4
        statistic = Curvature(model, design.basis, _clip(design), most)
        return [statistic.matrices(its)[0] for its in (yield from self.of(statistic))]


def estimated_exactly(
    totals: Totals, start: Optimum, site_weights: Mapping[str, float], penalty: float | None
) -> Steps[Coefficients]:
    """With `site_weights`, its covariance is the sandwich. The penalty is by default the fit's."""
    sums, design = _Sums(totals, site_weights), start.design
    if isinstance(design.outcome, Numbers):
        design = replace(design, outcome=replace(design.outcome, reach=_LEAST_SQUARES))
    penalty = start.penalty if penalty is None else penalty
    first = (yield from sums.curvatures(design, np.zeros(design.basis.size)))[0]
    sums = replace(sums, lens=_lens(first, totals.rows))
    curvatures, directions = np.linalg.eigh(first)
    is_known = curvatures > _FLAT * totals.rows
    known, weights = directions[:, is_known], start.weights[0]
    plain = found = yield from _newton(sums, design, weights, known, 0 * weights)
    if penalty:
        found = yield from _newton(sums, design, weights, known, _penalties(design, penalty))
    first_covariance = known / curvatures[is_known] @ known.T
    checks = Checks(directions[:, ~is_known], first_covariance, *plain)
    weights, covariance = found
    if isinstance(design.outcome, Numbers):
        variance = yield from _residual_variance(sums, design, weights, int(is_known.sum()))
        covariance = covariance * CURVATURE * variance
    fit = _in_own_unit(design, weights, covariance)
    return replace(fit, checks=checks, penalty=penalty, is_weighted=bool(site_weights))


def estimated_under_noise(fit: Optimum, penalty: float | None) -> Coefficients:
    """One Newton step from the fit, to where the gradient balances only the user's own penalty."""
    design, weights = fit.design, fit.weights[0]
    chance = np.asarray(fit.hessians)[
        0
    ]  # it overstates the gradient's variance, as rows are clipped
    penalties = np.diag(_penalties(design, penalty or 0))
    share = _INLIERS if isinstance(design.outcome, Numbers) else fit.curvature_left
    pull = (fit.penalties[0] - penalties) @ weights
    step = np.linalg.solve(share * fit.unpadded_hessians()[0] + penalties, pull)
    # A rare category's curvature may be mostly noise, which must not pass for certainty.
    inverse = np.linalg.inv(share * fit.unpadded_hessians(at_least=True)[0] + penalties)
    noise = fit.noise + fit.curvature_noise**2 * step @ step
    covariance = inverse @ (chance + penalties + noise * np.eye(len(step))) @ inverse
    # Steps that rest on a stale curvature stop short, by about this share of the weights.
    covariance += (1 - fit.curvature_left) ** 4 * np.outer(weights, weights)
    found = _in_own_unit(design, weights + step, covariance)
    curvatures, directions = np.linalg.eigh(fit.unpadded_hessians()[0])
    lost = directions[:, curvatures < 2 * fit.least_curvature]
    of_sites = lost[_is_of_a_site(design)]
    found = replace(
        found,
        unsure=lost @ lost.T @ found.covariance @ lost @ lost.T,
        hides_sites=bool(np.sum(of_sites**2) > 2 + _SITES_LOST * len(of_sites)),
    )
    found = found if fit.is_settled else replace(found, covariance=None)
    return replace(found, penalty=penalty or 0, is_noisy=True)


def _newton(
    sums: _Sums, design: Design, weights: Floats, known: Floats, penalties: Floats
) -> Steps[tuple[Floats, Floats]]:
    """The optimum and its covariance, within the `known` directions."""
    weights, ridge = known @ (known.T @ weights), np.diag(penalties + 1e-9)
    for _ in range(_MOST_STEPS):
        hessian, chance = yield from sums.curvatures(design, weights)
        gradient = (yield from sums.gradient(design, weights)) + penalties * weights
        curvatures, directions = np.linalg.eigh(known.T @ (hessian + ridge) @ known)
        directions, curvatures = known @ directions, curvatures.clip(1e-9)
        # Where a term separates, its curvature falls until only rounding is left to follow.
        is_curved = curvatures > _FLAT * sums.totals.rows
        step = directions @ (is_curved * (gradient @ directions) / curvatures)
        weights = weights - step / max(
            1, abs(step).max() / np.clip(abs(weights).max(), 1, _LONGEST_STEP)
        )
        if step @ gradient < _SETTLED * len(step):
            break
    inverse = directions / curvatures @ directions.T
    return weights, inverse @ (chance + ridge) @ inverse


def _lens(hessian: Floats, rows: float) -> Floats | None:
    """It enlarges the directions in which columns nearly repeat each other, if there are any.

    A site rounds each row's terms, and in those directions that would move an estimate.
    """
    curvatures, directions = np.linalg.eigh(hessian[:-1, :-1] / rows)
    if not (is_faint := (curvatures > _FLAT) & (curvatures < _FAINT / 10)).any():
        return None
    faint, lens = directions[:, is_faint], np.eye(len(hessian))
    lens[:-1, :-1] += faint * (np.sqrt(_FAINT / curvatures[is_faint]) - 1) @ faint.T
    return lens


def _penalties(design: Design, penalty: float) -> Floats:
    """The sites' intercepts go free, or the slopes would take up what differs between sites."""
    penalties = np.append(np.full(design.basis.size - 1, penalty), 0.0)
    return np.where(_is_of_a_site(design), min(penalty, LEAST_PENALTY), penalties)


def _is_of_a_site(design: Design) -> Bools:
    """For each term."""
    of_sites = [place for place, (name, _) in enumerate(design.encoder.names) if name == SITE]
    basis = design.basis
    return np.isin(np.arange(basis.size), basis.terms[np.isin(basis.inputs, of_sites)])


def _clip(design: Design) -> float:
    """So that no ordinary row is clipped, whatever its longest gradient."""
    outcome = design.outcome
    return _LONGEST_TERMS * (outcome.reach if isinstance(outcome, Numbers) else 1)


def _residual_variance(sums: _Sums, design: Design, weights: Floats, terms: int) -> Steps[float]:
    """In the unit of the scores, from a fine histogram."""
    assert isinstance(design.outcome, Numbers)
    profile = replace(Profile.of(design.model(weights[None]), noisy=False), edges=np.zeros(0))
    counts, rows = (yield from sums.of(profile))[0], sums.totals.rows
    widths = np.pad(np.diff(profile.cuts), 1)
    squares = counts @ (middles_of(profile.cuts) ** 2 - widths**2 / 12).clip(0)  # as Sheppard's
    return float(squares / counts.sum() * rows / max(1, rows - terms) / design.outcome.unit**2)


def _in_own_unit(design: Design, weights: Floats, covariance: Floats) -> Coefficients:
    basis, outcome = design.basis, design.outcome
    terms = np.zeros((design.encoder.width + 1, basis.size))
    terms[:-1, :-1], terms[-1] = basis.matrix, np.append(-basis.centre @ basis.matrix, 1)
    if isinstance(outcome, Numbers):
        weights, covariance = outcome.unit * weights, outcome.unit**2 * covariance
        weights[-1] += outcome.centre
    return Coefficients(design.encoder, terms, weights, covariance)
