"""Penalised logistic regression by Newton's method, from sums of derivatives alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import Floats
from collab_core.learners.logistic.design import Design
from collab_core.learners.logistic.penalty import FIRST_PENALTY, MAX_REFITS, next_penalty
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.derivatives import Derivatives
from collab_core.protocol.sums.logistic import Point

_MAX_QUERIES = 80  # a rough fit is only a worse candidate: it is tested like any other
_TOLERANCE = 1e-9  # the fall in mean loss that another step would bring


@dataclass(frozen=True, eq=False)
class Optimum:
    weights: Floats
    penalty: float
    point: Point
    covariance: Floats  # the inverse Hessian of the penalised loss


def minimise(design: Design, total_at: Callable[[Point], Steps[Derivatives]]) -> Steps[Optimum]:
    """The fit that `linear.py` makes from pooled rows, by the same sequence of penalties."""
    free, width = design.shape
    penalised = np.tile(np.arange(width) < width - 1, free).astype(float)
    # Adding one number to every class's bias changes nothing, so that direction is pinned.
    gauge = np.outer(1 - penalised, 1 - penalised) * (free > 1)
    weights, penalty, queries = np.zeros(free * width), FIRST_PENALTY, 1
    sums = yield from total_at(design.point(weights.reshape(free, width)))
    for refits_left in reversed(range(MAX_REFITS)):
        damping = 1.0
        while True:
            gradient = sums.gradient + penalty * penalised * weights
            hessian = sums.hessian + np.diag(penalty * penalised + 1e-10) + gauge
            step = np.linalg.solve(hessian, gradient)
            if gradient @ step < _TOLERANCE * sums.rows or queries >= _MAX_QUERIES:
                break
            tried, queries = weights - damping * step, queries + 1
            there = yield from total_at(design.point(tried.reshape(free, width)))
            rise = there.loss - sums.loss + penalty * penalised @ (tried**2 - weights**2) / 2
            if rise <= 0:
                weights, sums, damping = tried, there, 1.0
            else:
                damping /= 2
        blocks = [
            sums.hessian[i : i + width - 1, i : i + width - 1] for i in range(0, len(step), width)
        ]
        proposed = next_penalty(blocks, penalised * weights, penalty)
        if proposed is None or not refits_left or queries >= _MAX_QUERIES:
            break
        penalty = proposed
    covariance, fitted = np.linalg.inv(hessian), weights.reshape(free, width)
    symmetric = np.triu(covariance) + np.triu(covariance, 1).T
    return Optimum(fitted, penalty, design.point(fitted), symmetric)
