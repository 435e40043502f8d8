"""The logistic loss over some rows, with its derivatives and leave-one-out mistakes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collab_core.data.rows import MISSING_CODE, Features, Floats, Ints, Rows
from collab_core.models.encoder import require
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.protocol.sums.suppression import blurred, in_common_classes
from collab_core.protocol.sums.thresholds import confusions, shifts_for

MAX_WEIGHTS = 2_000  # a Hessian then takes 16 MB on the wire
_CELLS_AT_ONCE = 2**20


def free_classes(classes: int) -> int:
    """With two classes the first one's score is held at 0, as in scikit-learn."""
    return 1 if classes == 2 else classes


@dataclass(frozen=True, eq=False)
class Point:
    """A linear model whose weights apply to (inputs - centre) / scale."""

    model: Model
    centre: Floats
    scale: Floats

    def __post_init__(self) -> None:
        width = self.model.encoder.width
        require(isinstance(self.model.rule, Linear), "only a linear model has derivatives")
        require(self.size <= MAX_WEIGHTS, f"it has more than {MAX_WEIGHTS:,} weights to sum over")
        require(self.centre.shape == self.scale.shape == (width,), "its scaling does not fit it")
        require(np.isfinite(self.centre + self.scale).all(), "its scaling is not finite")
        require((self.scale > 0).all(), "a scale is not positive")

    @property
    def size(self) -> int:
        """The free weights: for each free class, one an input and then a bias."""
        return free_classes(len(self.model.classes)) * (self.model.encoder.width + 1)

    @cached_property
    def sha256(self) -> str:
        arrays = np.concatenate([self.centre, self.scale]).astype("<f8")
        return hashlib.sha256(self.model.sha256.encode() + arrays.tobytes()).hexdigest()


@dataclass(frozen=True, eq=False)
class Derivatives:
    rows: int
    loss: float
    gradient: Floats
    hessian: Floats

    def __len__(self) -> int:
        return self.rows

    def __add__(self, other: "Derivatives") -> "Derivatives":
        return Derivatives(
            self.rows + other.rows,
            self.loss + other.loss,
            self.gradient + other.gradient,
            self.hessian + other.hessian,
        )

    @property
    def payload_bytes(self) -> int:
        size = len(self.gradient)
        return 8 * (1 + size + size * (size + 1) // 2)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`table` has a Confusion's fields for each shift."""

    table: Ints
    fitted_mistakes: int  # of the fit itself, which has seen the rows

    def __len__(self) -> int:
        return int(self.table[0, 0])

    @property
    def payload_bytes(self) -> int:
        return 8 * (self.table.size + 1)


def derivatives_at(point: Point, rows: Rows, minimum: int = 1) -> Derivatives:
    """No part of them is a sum over fewer than `minimum` rows."""
    size, free = point.size, free_classes(len(point.model.classes))
    loss, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
    for _, inputs, scores, truth in _summed_batches(point, rows, minimum):
        chances, residuals, log_sums = _softmax(scores, truth, free)
        loss += float(log_sums.sum() - scores[np.arange(len(truth)), truth].sum())
        gradient += (residuals.T @ inputs).ravel()
        weighted = (chances[:, :, None] * inputs[:, None, :]).reshape(len(inputs), size)
        hessian -= weighted.T @ weighted
        for start in range(0, size, inputs.shape[1]):
            block = slice(start, start + inputs.shape[1])
            hessian[block, block] += weighted[:, block].T @ inputs
    # Exactly symmetric, so that the half which crosses the wire is all of it.
    return Derivatives(len(rows), loss, gradient, np.triu(hessian) + np.triu(hessian, 1).T)


def held_out_at(
    point: Point, covariance: Floats, rows: Rows, positive: str | None, minimum: int = 1
) -> HeldOut:
    """Takes each row out of the fit by one Newton step, as in approximate leave-one-out.

    `covariance` is the inverse Hessian of the penalised loss over all the sites' rows.
    """
    model, free = point.model, free_classes(len(point.model.classes))
    batches = range(0, len(rows), _rows_at_once(point))
    scores = np.concatenate(
        [_scored(point, rows.features[i : i + batches.step])[1] for i in batches]
    )
    truth = model.class_codes(rows.labels)
    fitted = int((scores.argmax(axis=1) != truth).sum())
    blocks = covariance.reshape(free, -1, free, point.size // free)
    for places, inputs, its_scores, its_truth in _summed_batches(point, rows, minimum):
        chances, residuals, _ = _softmax(its_scores, its_truth, free)
        by_class = [np.einsum("ndq,nq->nd", np.tensordot(inputs, b, 1), inputs) for b in blocks]
        leverage = np.stack(by_class, axis=1)
        curvature = chances[:, :, None] * (np.eye(free) - chances[:, None, :])
        kept = np.eye(free) * (1 + 1e-9) - curvature @ leverage
        scores[places, -free:] += (leverage @ np.linalg.solve(kept, residuals[:, :, None]))[:, :, 0]
    return HeldOut(
        confusions(scores, truth, model.class_code(positive), shifts_for(positive)), fitted
    )


def _summed_batches(
    point: Point, rows: Rows, minimum: int
) -> Iterator[tuple[Ints, Floats, Floats, Ints]]:
    """The rows that go into sums: their places, inputs, scores and true classes."""
    truth = point.model.class_codes(rows.labels)
    places = np.flatnonzero(in_common_classes(truth, minimum) & (truth != MISSING_CODE))
    features = rows.features[places]
    if minimum > 1 and len(places):
        features = blurred(features, point.model, minimum)
    for start in range(0, len(places), step := _rows_at_once(point)):
        batch = slice(start, start + step)
        yield places[batch], *_scored(point, features[batch]), truth[places[batch]]


def _scored(point: Point, features: Features) -> tuple[Floats, Floats]:
    """Scaled inputs with a 1 for the bias, and scores."""
    assert isinstance(point.model.rule, Linear)
    inputs = (point.model.inputs(features) - point.centre) / point.scale
    return np.column_stack([inputs, np.ones(len(inputs))]), point.model.rule.scores(inputs)


def _rows_at_once(point: Point) -> int:
    return max(1, _CELLS_AT_ONCE // (point.size + len(point.model.classes) ** 2))


def _softmax(scores: Floats, truth: Ints, free: int) -> tuple[Floats, Floats, Floats]:
    """The free classes' chances, those less the truth, and each row's log partition."""
    log_sums = np.logaddexp.reduce(scores, axis=1)
    chances = np.exp(scores - log_sums[:, None])
    residuals = chances - (truth[:, None] == np.arange(scores.shape[1]))
    return chances[:, -free:], residuals[:, -free:], log_sums
