"""Two ways to rebuild rows from the replies of a logistic fit with two classes.

Both are told more than a coordinator knows: which rows each reply covers, and their labels.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
from scipy.optimize import least_squares
from scipy.sparse.linalg import LinearOperator
from scipy.special import expit

from collab_core.data.rows import Rows
from collab_core.data.seeds import generator

CLOSE = 0.01  # in standard deviations, in every input


@dataclass
class Heard:
    """A reply at a point. `is_bound` says that its matrix is X'X / 4, and not the Hessian."""

    point: Point
    rows: Rows
    loss: float
    gradient: np.ndarray
    matrix: np.ndarray | None
    is_bound: bool

    @cached_property
    def inputs(self):
        return self.point.scored(self.point.model.inputs(self.rows.features))[0]

    @cached_property
    def truth(self):
        return self.point.model.class_codes(self.rows.labels)

    @cached_property
    def keys(self):
        return [row.tobytes() for row in np.sort(self.rows.features.numbers)]


def as_0_3_answered(point, rows):
    heard = Heard(point, rows, 0, np.zeros(0), None, is_bound=False)
    heard.loss, heard.gradient, heard.matrix = _sums(heard, heard.inputs)
    return heard


def by_eigenvectors(heard):
    """The rows that two matrices of the same rows give away, or two differences of matrices."""
    by_design = defaultdict(list)
    for reply in heard:
        if reply.matrix is not None:
            by_design[reply.point.centre.tobytes()].append(reply)
    found = set()
    for replies in by_design.values():
        inputs = {k: x for r in replies for k, x in zip(r.keys, r.inputs, strict=True)}
        matrices = defaultdict(list)
        for reply in replies:
            matrices[frozenset(reply.keys)].append(reply.matrix)
        for more, fewer in permutations(replies, 2):
            if set(fewer.keys) < set(more.keys) and more.point.sha256 == fewer.point.sha256:
                matrices[frozenset(more.keys) - set(fewer.keys)].append(more.matrix - fewer.matrix)
        for keys, its in matrices.items():
            for guesses in (diagonalised(its[0], other) for other in its[:4]):
                found |= {k for k in keys if (abs(guesses - inputs[k]).max(axis=1) < CLOSE).any()}
    return len(found)


def diagonalised(first, second):
    values, vectors = np.linalg.eigh(first)
    kept = values > 1e-9 * values.max()
    roots, basis = np.sqrt(values[kept]), vectors[:, kept]
    turn = np.linalg.eigh((basis / roots).T @ second @ (basis / roots))[1]
    rows = ((basis * roots) @ turn).T
    return rows / np.where(rows[:, -1:] == 0, 1e-300, rows[:, -1:])


def by_least_squares(heard, steps=25):
    """The rows that a fit to all the replies ends at. It even starts close to the truth."""
    heard = [reply for reply in heard if not reply.point.model.encoder.hinges]
    cells = {k: x for r in heard for k, x in zip(r.keys, _unscaled(r), strict=True)}
    place = {key: i for i, key in enumerate(cells)}
    places = [[place[key] for key in reply.keys] for reply in heard]
    truth = np.array(list(cells.values()))
    spread = truth.std(axis=0)

    def inputs(guess):
        guess = guess.reshape(truth.shape) * spread
        return [r.point.scored(guess[at])[0] for r, at in zip(heard, places, strict=True)]

    def misfit(guess):
        return np.concatenate([*map(_misfit, heard, inputs(guess))])

    def jacobian(guess):
        here, now = misfit(guess), inputs(guess)
        ends = np.cumsum([len(_misfit(reply, x)) for reply, x in zip(heard, now, strict=True)])

        def forward(step):
            small = 1e-7 / max(abs(step).max(), 1e-300)
            return (misfit(guess + small * step.ravel()) - here) / small

        def backward(errors):
            pull = np.zeros(truth.shape)
            for reply, x, at, its in zip(
                heard, now, places, np.split(errors.ravel(), ends), strict=False
            ):
                pull[at] += _pull(reply, x, its)[:, :-1] * spread / reply.point.scale
            return pull.ravel()

        return LinearOperator((len(here), truth.size), forward, backward, dtype=float)

    start = truth / spread + generator(0, "start").normal(0, 0.2, truth.shape)
    fit = least_squares(
        misfit, start.ravel(), jacobian, max_nfev=steps, tr_options={"maxiter": 4 * steps}
    )
    return int((abs(fit.x.reshape(truth.shape) - truth / spread).max(axis=1) < CLOSE).sum())


def _unscaled(reply):
    return reply.point.model.inputs(reply.rows.features)


def _sums(reply, inputs):
    scores = inputs @ reply.point.weights
    chances = expit(scores)
    weights = np.full(len(inputs), 0.25) if reply.is_bound else chances * (1 - chances)
    loss = (np.logaddexp(0, scores) - reply.truth * scores).sum()
    matrix = None if reply.is_bound and reply.matrix is None else (inputs.T * weights) @ inputs
    return loss, (chances - reply.truth) @ inputs, matrix


def _misfit(reply, inputs):
    loss, gradient, matrix = _sums(reply, inputs)
    second = [] if matrix is None else (matrix - reply.matrix).ravel()
    return np.concatenate([[loss - reply.loss], gradient - reply.gradient, second])


def _pull(reply, inputs, errors):
    """The misfit's transposed Jacobian, applied to some errors."""
    weights, side = reply.point.weights, inputs.shape[1]
    chances = expit(inputs @ weights)
    residuals, slopes = chances - reply.truth, chances * (1 - chances)
    along = errors[0] * residuals + slopes * (inputs @ errors[1 : side + 1])
    pull = np.outer(residuals, errors[1 : side + 1])
    if reply.matrix is not None:
        second = errors[side + 1 :].reshape(side, side)
        both = inputs @ (second + second.T)
        pull += both / 4 if reply.is_bound else both * slopes[:, None]
        if not reply.is_bound:
            along += slopes * (1 - 2 * chances) * (both * inputs).sum(axis=1) / 2
    return pull + np.outer(along, weights)
