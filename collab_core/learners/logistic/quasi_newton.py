"""Penalised logistic regression from sums of gradients.

Sites send no Hessian. Its stand-in is the inputs' second moments, which leave once, scaled by the
curvature at each point and corrected by the last few gradients (BFGS).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from collab_core.data.rows import Floats
from collab_core.data.seeds import generator
from collab_core.learners.logistic.design import KNOTS, Design
from collab_core.learners.logistic.penalty import FIRST_PENALTY, MAX_REFITS, next_penalty
from collab_core.protocol.queries import Steps
from collab_core.protocol.sums.derivatives import Derivatives, SumDerivatives

MOST_GRADIENTS = 30  # a rough fit is only a worse candidate: it is tested like any other
_CLOSE_ENOUGH = 0.1  # the fall in summed loss that is left: well within the weights' own noise
_PAIRS = 10  # of steps and changes in the gradient, that correct the curvature
_LONGEST_STEP = 3.0  # in the spread of the scores, beyond their own
_MATRIX_GROWTH = 4  # of the rows, at which second moments are asked for again, if inputs were added


@dataclass(frozen=True, eq=False)
class Optimum:
    """A fit, and what the next one starts from."""

    design: Design
    weights: Floats  # by free class, input and then bias
    penalty: float
    covariance: Floats  # the inverse Hessian of the penalised loss
    second_moments: Floats  # of the scaled inputs, for one row
    measured: frozenset[tuple[str, str]] = frozenset()  # the inputs for which those are no guess
    asked_at: int = 0  # rows, when they were last asked for


def minimise(
    design: Design,
    total_at: Callable[[SumDerivatives], Steps[Derivatives | None]],
    earlier: Optimum | None,
) -> Steps[Optimum | None]:
    """`total_at` gives None once the sites have no room for more, and the fit so far stands."""
    start, rows = _carried_over(design, earlier), sum(design.class_counts.values())
    is_guess = not start.measured >= set(design.names) and rows >= _MATRIX_GROWTH * start.asked_at
    weights, penalty = start.weights.ravel(), start.penalty
    sums = yield from total_at(SumDerivatives(design.point(start.weights), with_matrix=is_guess))
    if sums is None:
        return None
    if is_guess:
        start = replace(start, asked_at=rows)
    if sums.matrix is not None and sums.matrix[-1, -1] > 0:
        # An input that those batches hide must not look as if it cost nothing to move.
        measured = 0.95 * sums.matrix / sums.matrix[-1, -1] + 0.05 * start.second_moments
        start = replace(start, second_moments=measured, measured=frozenset(design.names))
    free, width = design.shape
    penalised = np.tile(np.arange(width) < width - 1, free).astype(float)
    # Adding one number to every class's bias changes nothing, so that direction is pinned.
    gauge = np.outer(1 - penalised, 1 - penalised) * (free > 1)
    pairs: list[tuple[Floats, Floats]] = []
    damping = 1.0
    for _ in range(MOST_GRADIENTS):
        curvature = _curvature(sums.curvature, start.second_moments, pairs[-_PAIRS:])
        blocks = [
            curvature[i : i + width - 1, i : i + width - 1] for i in range(0, free * width, width)
        ]
        for refits_left in reversed(range(MAX_REFITS)):
            gradient = sums.gradient + penalty * penalised * weights
            hessian = curvature + np.diag(penalty * penalised + 1e-10) + gauge
            step = np.linalg.solve(hessian, gradient)
            proposed = next_penalty(blocks, penalised * (weights - step), penalty)
            if proposed is None or not refits_left or damping < 1:
                break
            penalty = proposed
        if gradient @ step / 2 < _CLOSE_ENOUGH:
            weights = weights - damping * step
            break
        reach, now = (
            _spread(w.reshape(free, width), start.second_moments) for w in (step, weights)
        )
        tried = weights - damping * min(1, (_LONGEST_STEP + now) / reach) * step
        there = yield from total_at(SumDerivatives(design.point(tried.reshape(free, width))))
        if there is None:
            break
        pairs.append((tried - weights, there.gradient - sums.gradient))
        if there.loss - sums.loss + penalty * penalised @ (tried**2 - weights**2) / 2 <= 0:
            weights, sums, damping = tried, there, 1.0
        else:
            damping /= 2
    covariance = np.linalg.inv(hessian)
    symmetric = np.triu(covariance) + np.triu(covariance, 1).T
    return replace(
        start, weights=weights.reshape(free, width), penalty=penalty, covariance=symmetric
    )


def _curvature(
    by_class: Floats, second_moments: Floats, pairs: list[tuple[Floats, Floats]]
) -> Floats:
    by_class = by_class.clip(1e-6)
    coupling = np.diag(by_class)
    if len(by_class) > 1:  # raising every class's score alike changes nothing
        own = by_class * len(by_class) / (len(by_class) - 1)
        coupling = np.diag(own) - np.outer(own, own) / own.sum()
    matrix = np.kron(coupling, second_moments)
    for step, change in pairs:
        expected = matrix @ step
        if step @ change > 1e-12 and step @ expected > 1e-12:
            matrix += np.outer(change, change) / (step @ change)
            matrix -= np.outer(expected, expected) / (step @ expected)
    return np.asarray(matrix)


def _spread(weights: Floats, second_moments: Floats) -> float:
    return float(np.sqrt(((weights @ second_moments) * weights).sum(axis=1).max().clip(1e-12)))


def _carried_over(design: Design, earlier: Optimum | None) -> Optimum:
    """An earlier fit's weights and second moments, for the inputs that it had."""
    weights, moments = np.zeros(design.shape), _guessed_moments(design)
    logs = np.log(np.array(list(design.class_counts.values())) + 0.5)
    weights[:, -1] = logs[1] - logs[0] if len(logs) == 2 else logs - logs.mean()
    if earlier is None or tuple(earlier.design.class_counts) != tuple(design.class_counts):
        return Optimum(design, weights, FIRST_PENALTY, np.zeros(0), moments)
    was = {name: i for i, name in enumerate(earlier.design.names)}
    now, then = np.transpose([(i, was[name]) for i, name in enumerate(design.names) if name in was])
    weights[:, now] = earlier.weights[:, then]
    known = np.array([earlier.design.names[i] in earlier.measured for i in then.tolist()])
    now, then = now[known], then[known]
    moments[now], moments[:, now] = 0, 0
    moments[np.ix_(now, now)] = earlier.second_moments[np.ix_(then, then)]
    return replace(earlier, design=design, weights=weights, second_moments=moments)


def _guessed_moments(design: Design) -> Floats:
    """As if the columns were independent, and the numeric ones normal."""
    encoder, size = design.encoder, design.encoder.width + 1
    moments, columns = np.eye(size), np.array([column for column, _ in design.names])
    indicators = slice(len(encoder.numbers), size - 1 - len(encoder.hinges))
    shares, scales = design.centre[indicators].clip(0, 1), design.scale[indicators]
    together = columns[indicators, None] == columns[None, indicators]
    products = np.diag(shares) - 0.9 * np.outer(shares, shares) * together
    moments[indicators, indicators] = products / np.outer(scales, scales)
    normal = generator(0, "normal").normal(size=(2_000, 1))
    bent = np.column_stack([normal, np.maximum(normal - KNOTS, 0)])
    for first in range(indicators.stop, size - 1, len(KNOTS)):
        own = [int(np.flatnonzero(columns == columns[first])[0]), *range(first, first + len(KNOTS))]
        moments[np.ix_(own, own)] = np.cov(bent.T)
    return moments
