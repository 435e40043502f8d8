"""Penalised logistic regression by Newton's method, from totals with any noise down to none.

Exact totals are followed until the fit has settled. Noisy ones get a fixed number of steps, whose
gradients are pooled so that their noise averages out. The penalty is set by the evidence, and
grows in the directions where noise, more than the rows, would decide the weights.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from collab_core.data.rows import Floats
from collab_core.data.seeds import generator
from collab_core.learners.logistic.design import Design
from collab_core.learners.logistic.penalty import FIRST_PENALTY, MAX_REFITS, next_penalty
from collab_core.learners.survey import Survey
from collab_core.protocol.queries import Steps
from collab_core.protocol.statistics.derivatives import Curvature, Gradient
from collab_core.run.totals import Totals

EXACT_STEPS = 25  # a rough fit is only a worse candidate: it is tested like any other
_SETTLED = 0.01  # the fall in summed loss that is left: well within the weights' own chance
_LONGEST_STEP = 3.0  # in the spread of the scores, beyond their own
_NO_CLIP = 100.0
# Each noisy step's portions of the allowance, for its curvature and its gradient. The first steps
# only have to come near, so they get little and are then forgotten.
_NOISY_STEPS = ((0.07, 0.02), (0, 0.04), (0.11, 0.06), (0, 0.1), (0, 0.15), (0, 0.2), (0, 0.25))
_FORGOTTEN = 2
# Strong effects take longer to come near. So while a step still scales the weights by this share,
# and by so many times its noise, up to so many more are taken, with these portions. More of them:
# intervals for stronger effects, and less of the allowance for the last steps.
_FAR, _OVER_NOISE, _MORE_STEPS, _ONE_MORE = 0.1, 2, 5, (0.025, 0.02)
_TIGHTEST_CLIP = 0.4  # of a typical row's terms: rows count more evenly, with more noise
_CURVATURE_CLIP = 1.2  # times a typical row's curvature: a truer curvature, with more noise
_LEAST_DOUBT = 0.13  # that a typical row is taken to have, since a few have far more
_LEAST_CURVATURE = 0.35  # times the noise that a whole matrix gathers: shorter and safer steps
_OVERSHOOT = 0.8  # of a step's slope; if it ends steeper uphill than that, steps are halved
_NOTABLE_LOSS = 0.01  # in log loss, from which a run says that noise held it back
_OVERWHELMING = 10  # the noise ratio from which it says so anyway: few terms were worth fitting
_DAMPING = 0.7  # with many classes, whose curvatures are each taken alone


@dataclass(frozen=True, eq=False)
class Optimum:
    """A fit, and how sure it is."""

    design: Design
    weights: Floats  # by free score and term
    penalty: float = FIRST_PENALTY
    hessians: Floats | float = 0.0  # of the loss, for each free score
    noise: float = 0.0  # the variance that is left of it in the gradient
    clip: float = _NO_CLIP
    rows: float = 0.0
    carried: float = 0.0  # the share of those that the next fit will not see again
    curvature_noise: float = 0.0  # the standard deviation of that in the Hessians' entries
    is_settled: bool = True  # or else its steps under noise ran out on the way
    curvature_left: float = 1.0  # of the Hessians, since the weights have moved on from there

    @classmethod
    def first(cls, design: Design, survey: Survey) -> "Optimum":
        """A fit that knows only how common each label is."""
        weights = np.zeros(design.shape)
        weights[:, -1] = design.outcome.first_scores(survey.label_shares + 0.5 / survey.rows)
        return cls(design, weights)

    @property
    def noise_ratio(self) -> float:
        """The variance of the noise over that of the rows' own chance, in a typical direction."""
        return self.noise / float(np.einsum("cii->ci", self.hessians).mean())

    @property
    def is_drowned(self) -> bool:
        """Whether noise costs it more than chance does, and enough to matter."""
        ratio = self.noise_ratio
        loss = ratio * self.weights.size / 2 / self.rows
        return ratio > _OVERWHELMING or (ratio > 1 and loss > _NOTABLE_LOSS)

    @property
    def penalties(self) -> Floats:
        """For each free score, the matrix that held its weights back."""
        return _penalties(self.penalty, np.asarray(self.hessians), self.noise)

    @property
    def least_curvature(self) -> float:
        """That can be told from the noise."""
        return _LEAST_CURVATURE * self.curvature_noise * math.sqrt(self.design.basis.size)

    def unpadded_hessians(self, *, at_least: bool = False) -> Floats:
        """Without what `_curvature` adds to shorten steps. `at_least` takes off some noise too."""
        values, vectors = np.linalg.eigh(np.asarray(self.hessians))
        floor = self.least_curvature
        values = np.sqrt(((values - floor / 2) ** 2 - floor**2).clip(floor**2))
        values = (values - floor).clip(floor / 2) if at_least else values
        return np.asarray(vectors * values[:, None, :] @ vectors.transpose(0, 2, 1))

    @property
    def covariances(self) -> tuple[Floats, Floats]:
        """Of each free score's weights: from the rows' own chance, and from the noise."""
        hessians = np.asarray(self.hessians)
        inverse = np.linalg.inv(hessians + self.penalties)
        return inverse @ hessians @ inverse, self.noise * inverse @ inverse

    @property
    def excess_losses(self) -> tuple[float, float]:
        """What chance and noise each add to the log loss of a new row."""
        chance, noise = (np.sum(self.hessians * its) / 2 / self.rows for its in self.covariances)
        return float(chance), float(noise)


class _Look(NamedTuple):
    """A gradient, where it was taken, and the variance of its noise."""

    weights: Floats
    gradient: Floats
    noise: float


class _Plan:
    """Each step's portions of the allowance, and whether its gradient is pooled with the last."""

    def __init__(self, most_steps: int, *, is_noisy: bool) -> None:
        self._most_steps, self._is_noisy = most_steps, is_noisy
        self.is_far, self.has_come_near = False, True  # a fit sets the first after each step

    def __iter__(self) -> Iterator[tuple[float, float, bool]]:
        if not self._is_noisy:
            yield from [(1, 1, False)] * self._most_steps
            return
        first, last = np.split(np.array(_NOISY_STEPS), [_FORGOTTEN])
        yield from ((curvature, gradient, False) for curvature, gradient in first)
        left = last.sum()
        for _ in range(_MORE_STEPS if self._most_steps == EXACT_STEPS else 0):  # not a rough fit
            if self.is_far:
                left -= sum(_ONE_MORE)
                yield *_ONE_MORE, False
        self.has_come_near = not self.is_far
        for step, (curvature, gradient) in enumerate(last * (left / last.sum())):
            yield curvature, gradient, step > 0


def minimise(totals: Totals, start: Optimum, most_steps: int = EXACT_STEPS) -> Steps[Optimum]:
    """A `start` that was fitted to other rows is a prior too, as far as it is `carried`."""
    design, weights = start.design, start.weights
    penalty = start.design.penalty or start.penalty
    clip = _clip(totals, start)
    looks: list[_Look] = []
    damping, last_move, last_slope = 1.0 if len(weights) == 1 else _DAMPING, 0 * weights, 0.0
    plan = _Plan(most_steps, is_noisy=bool(totals.noise))
    for for_curvature, for_gradient, keeps in plan:
        model = design.model(weights)
        if for_curvature:
            own, blur = yield from _curvature(totals.within(for_curvature), start, weights, clip)
            curved_at = weights
        total = yield from totals.total(Gradient(model, design.basis, clip), for_gradient)
        looks = [
            *looks * keeps,
            _Look(weights, total.values.reshape(design.shape), total.noise**2),
        ]
        gradient, hessians, noise = _with_prior(start, weights, own, *_pooled(looks, own))
        move, penalty = _step(weights, gradient, hessians, noise, penalty, bool(design.penalty))
        move = design.outcome.centred(move)
        if not totals.noise and np.sum(gradient * last_move) < -_OVERSHOOT * last_slope:
            damping /= 2
        move = move * damping
        reach, now = (np.sqrt((w**2 @ design.variances).max()) for w in (move, weights))
        last_move = move * min(1, (_LONGEST_STEP + now) / max(reach, 1e-12))
        weights, last_slope = weights - last_move, abs(np.sum(gradient * last_move))
        plan.is_far = _is_far(weights, last_move, hessians, noise)
        if not totals.noise and np.sum(move * _times(hessians, move)) / 2 < _SETTLED:
            break
    rows = totals.rows + start.carried * start.rows
    carried = 1 - totals.rows * (1 - totals.noisy_share) / rows if totals.noise else 0
    left = min(1, _doubt(design, weights) / _doubt(design, curved_at)) if totals.noise else 1
    return Optimum(
        design,
        weights,
        penalty,
        hessians,
        noise,
        clip,
        rows,
        carried,
        blur,
        plan.has_come_near,
        left,
    )


def _is_far(weights: Floats, move: Floats, hessians: Floats, noise: float) -> bool:
    pull = _times(hessians, weights)
    least = max(_FAR * np.sum(pull * weights), _OVER_NOISE * math.sqrt(noise * np.sum(weights**2)))
    return bool(abs(np.sum(pull * move)) > least)


def _clip(totals: Totals, start: Optimum) -> float:
    """Tight where noise outweighs chance, and ever looser as it vanishes."""
    if not totals.noise:
        return _NO_CLIP
    tightest = _TIGHTEST_CLIP * start.design.typical_length
    ratio = (2 * tightest * totals.noise) ** 2 / (0.15 * totals.rows)
    return float(min(_NO_CLIP, tightest * max(1, (0.2 / ratio) ** 0.25)))


def _curvature(
    totals: Totals, start: Optimum, weights: Floats, clip: float
) -> Steps[tuple[Floats, float]]:
    """The Hessians, and the standard deviation of the noise in their entries."""
    design = start.design
    typical = max(_LEAST_DOUBT, _doubt(design, weights)) * clip * design.typical_length
    most = _CURVATURE_CLIP * typical if totals.noise else _NO_CLIP**2 / 4
    statistic = Curvature(design.model(weights), design.basis, clip, most)
    total = yield from totals.total(statistic)
    values, vectors = np.linalg.eigh(statistic.matrices(total.values))
    floor = _LEAST_CURVATURE * total.noise * math.sqrt(design.basis.size)
    values = np.hypot(values.clip(0), floor) + floor / 2 + 1e-6
    return np.asarray(vectors * values[:, None, :] @ vectors.transpose(0, 2, 1)), total.noise


def _doubt(design: Design, weights: Floats) -> float:
    """A typical row's curvature, if terms were normal and independent."""
    terms = generator(0, "terms").normal(size=(500, design.basis.size)) * design.variances**0.5
    terms[:, -1] = 1
    scores = np.pad(terms @ weights.T, ((0, 0), (design.outcome.width - design.outcome.free, 0)))
    return design.outcome.typical_curvature(scores)


def _pooled(looks: list[_Look], hessians: Floats) -> tuple[Floats, float]:
    """The gradient at the latest look, as all of them foretell it, and its noise's variance."""
    if len(looks) == 1:
        return looks[0].gradient, looks[0].noise
    precisions = [1 / look.noise for look in looks]
    moved = [look.gradient + _times(hessians, looks[-1].weights - look.weights) for look in looks]
    pooled = np.asarray(np.average(moved, axis=0, weights=precisions), dtype=float)
    return pooled, 1 / sum(precisions)


def _with_prior(
    start: Optimum, weights: Floats, hessians: Floats, gradient: Floats, noise: float
) -> tuple[Floats, Floats, float]:
    """Adds the earlier rows' loss, as a quadratic, weighed by how their noise compares."""
    if not start.carried:
        return gradient, hessians, noise
    ratio = replace(start, hessians=hessians, noise=noise).noise_ratio
    weight = start.carried * min(1, (1 + ratio) / (1 + start.noise_ratio))
    earlier = np.asarray(start.hessians)
    # At their optimum, their gradient balanced the penalty.
    pull = _times(earlier, weights - start.weights)
    pull -= _times(start.penalties, start.weights)
    return gradient + weight * pull, hessians + weight * earlier, noise + weight**2 * start.noise


def _step(
    weights: Floats,
    gradient: Floats,
    hessians: Floats,
    noise: float,
    penalty: float,
    is_fixed: bool,
) -> tuple[Floats, float]:
    """Newton's, with a fixed penalty or the one that the evidence favours where it leads."""
    slopes = hessians[:, :-1, :-1]
    certainty = slopes @ np.linalg.solve(slopes + noise * np.eye(slopes.shape[1]), slopes)
    for refits_left in reversed(range(1 if is_fixed else MAX_REFITS)):
        penalties = _penalties(penalty, hessians, noise)
        pull = gradient + _times(penalties, weights)
        move = np.linalg.solve(hessians + penalties, pull[:, :, None])[:, :, 0]
        proposed = next_penalty(certainty, (weights - move)[:, :-1], penalty)
        if proposed is None or not refits_left:
            break
        penalty = proposed
    return np.asarray(move, dtype=float), penalty


def _penalties(penalty: float, hessians: Floats, noise: float) -> Floats:
    """For each free score, a matrix. The bias has only enough to keep it finite."""
    slopes, penalties = hessians[:, :-1, :-1], np.zeros_like(hessians)
    for_noise = noise * np.linalg.inv(slopes) if noise else 0
    penalties[:, :-1, :-1] = penalty * (np.eye(slopes.shape[1]) + for_noise)
    penalties[:, -1, -1] = 1e-3
    return penalties


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("cij,cj->ci", matrices, vectors))
