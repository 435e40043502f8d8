"""The gradient and the curvature of a model's loss.

A row that could pull harder than the clip is given less weight. That weight depends on its features
and never on its label, so the gradient still vanishes at the true coefficients.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Floats, Ints
from collab_core.models.model import Model
from collab_core.models.rules import Linear, Trees, flushed
from collab_core.models.scored_rows import ScoredRows
from collab_core.protocol.codec import malformed
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.statistics.statistic import NOISE_REACH, Statistic, fixed_point
from collab_core.protocol.v1 import node_pb2 as pb

MAX_TERMS = 2_000
_LONGEST = 2**16  # in whole numbers, of each of the two vectors whose product a row adds
# A symmetric matrix has each entry off its diagonal twice, and sends it once. So those entries can
# be scaled up by nearly the root of 2, and then drown less in the noise.
_ON_DIAGONAL, _OFF_DIAGONAL = 5, 7


@dataclass(frozen=True, eq=False)
class Basis:
    """The terms in which derivatives are taken: weighted sums of centred inputs, and last a 1."""

    centre: Floats
    inputs: Ints  # these three have an entry for each weight that is not 0
    terms: Ints
    weights: Floats

    @classmethod
    def of(cls, centre: Floats, matrix: Floats) -> Self:
        """From a matrix with a line for each input, and a column for each term but the last."""
        inputs, terms = np.nonzero(matrix)
        return cls(centre, inputs, terms, matrix[inputs, terms])

    @classmethod
    def of_bias(cls, model: Model) -> Self:
        """With no term but the last."""
        return cls.of(np.zeros(model.encoder.width), np.zeros((model.encoder.width, 0)))

    def check(self, model: Model) -> None:
        width = model.encoder.width
        require(isinstance(model.rule, Linear | Trees), "its rule has no derivatives")
        require(
            len(self.centre) == width
            and len(self.inputs) == len(self.terms) == len(self.weights)
            and (self.inputs < width).all(),
            "its basis does not fit its inputs",
        )
        require(width * self.size <= MAX_TERMS**2, f"it has more than {MAX_TERMS:,} terms")
        require(np.isfinite([*self.centre, *self.weights]).all(), "its basis is not finite")

    @property
    def size(self) -> int:
        return int(self.terms.max(initial=-1)) + 2

    @cached_property
    def matrix(self) -> Floats:
        matrix = np.zeros((len(self.centre), self.size - 1))
        matrix[self.inputs, self.terms] = flushed(self.weights)
        return matrix

    def of_inputs(self, inputs: Floats) -> Floats:
        terms = np.ones((len(inputs), self.size))
        terms[:, :-1] = flushed(inputs - self.centre) @ self.matrix
        return terms


@dataclass(frozen=True, eq=False)
class Gradient(Statistic):
    """Sums each row's residuals times its terms. The cells are by free score and term."""

    field, is_signed = "gradient", True

    basis: Basis
    clip: float

    def __post_init__(self) -> None:
        self.basis.check(self.model)
        require(1e-6 <= self.clip <= 1e6, "it has no usable clip")
        super().__post_init__()

    @property
    def levels(self) -> set[ShareLevel]:
        is_linear = isinstance(self.model.rule, Linear)
        return {ShareLevel.SUMMARIES, ShareLevel.TREES} if is_linear else {ShareLevel.TREES}

    @property
    def size(self) -> int:
        return self.model.outcome.free * self.basis.size

    @property
    def sensitivity(self) -> float:
        return 2 * _LONGEST**2

    @property
    def most_in_a_cell(self) -> int:
        return _LONGEST**2

    @property
    def unit(self) -> float:
        return self.clip / _LONGEST**2

    @property
    def work_per_row(self) -> int:
        # A product of matrices is far quicker than as many separate steps.
        return super().work_per_row + self.size + self.basis.matrix.size // 16

    @property
    def width(self) -> int:
        return max(super().width, self.size)

    def weighed(self, rows: ScoredRows) -> tuple[Floats, Floats, Floats, Floats]:
        """Each row's scores, terms and weight, and the longest residual that any label gives it."""
        outcome, scores = self.model.outcome, rows.scores(self.model)
        terms, longest = (
            self.basis.of_inputs(rows.inputs(self.model)),
            outcome.longest_gradients(scores),
        )
        weights = self.clip / (np.linalg.norm(terms, axis=1) * longest).clip(self.clip)
        is_known = outcome.can_learn_from(rows.truth(self.model))
        return scores, terms, (weights * is_known)[:, None], longest[:, None]

    def compute(self, rows: ScoredRows) -> Ints:
        scores, terms, weights, longest = self.weighed(rows)
        gradients = self.model.outcome.gradients(scores, rows.truth(self.model))
        residuals = fixed_point(gradients / longest, _LONGEST)
        pulls = fixed_point(terms * (weights * longest / self.clip), _LONGEST)
        return (residuals.T @ pulls).ravel().astype(np.int64)

    def encode(self) -> pb.Gradient:
        basis = {name: getattr(self.basis, name).tolist() for name in _BASIS_FIELDS}
        return pb.Gradient(basis=pb.Basis(**basis), clip=self.clip)

    @classmethod
    def decode(cls, model: Model, message: pb.Gradient) -> Self:
        arrays: list[Any] = [
            np.array(getattr(message.basis, n), kind) for n, kind in _BASIS_FIELDS.items()
        ]
        return cls(model, Basis(*arrays), message.clip)


_BASIS_FIELDS: dict[str, type] = {"centre": float, "inputs": int, "terms": int, "weights": float}


@dataclass(frozen=True, eq=False)
class Curvature(Statistic):
    """Sums the Hessian that goes with that `Gradient`, for each free score by itself.

    The cells are each score's upper triangle. A row's share is first cut to the size `clip`.
    """

    field, is_signed = "curvature", True

    basis: Basis
    gradient_clip: float
    clip: float

    def __post_init__(self) -> None:
        require(1e-6 <= self.clip <= 1e6, "it has no usable clip")
        super().__post_init__()

    @cached_property
    def _gradient(self) -> Gradient:
        return Gradient(self.model, self.basis, self.gradient_clip)

    @property
    def levels(self) -> set[ShareLevel]:
        return self._gradient.levels

    @property
    def size(self) -> int:
        return self._gradient.size * (self.basis.size + 1) // 2

    @property
    def sensitivity(self) -> float:
        # Both rows' matrices are positive semidefinite, so they are at most a right angle apart.
        return math.sqrt(2) * _ON_DIAGONAL * _LONGEST**2

    @property
    def most_in_a_cell(self) -> int:
        return _ON_DIAGONAL * _LONGEST**2

    @property
    def unit(self) -> float:
        return self.clip / (_OFF_DIAGONAL * _LONGEST**2)

    @property
    def work_per_row(self) -> int:
        return self._gradient.work_per_row + self.size // 16

    @property
    def width(self) -> int:
        return self._gradient.width

    def compute(self, rows: ScoredRows) -> Ints:
        scores, terms, weights, _ = self._gradient.weighed(rows)
        curvatures = self.model.outcome.curvatures(scores, rows.truth(self.model))
        roots = np.sqrt(weights * curvatures / self.clip)
        stacked = (roots[:, :, None] * terms[:, None, :]).reshape(len(terms), -1)
        upper, factors = self._triangle
        by_score = np.split(fixed_point(stacked, _LONGEST), roots.shape[1], axis=1)
        return np.concatenate([(z.T @ z)[upper].astype(np.int64) * factors for z in by_score])

    def check_cells(self, cells: Ints, rows: int, noise: float) -> None:
        super().check_cells(cells, rows, noise)
        (above, beside), _ = self._triangle
        if cells.reshape(-1, len(above))[:, above == beside].min() < -NOISE_REACH * noise:
            raise malformed("its diagonal is no sum of squares")

    def matrices(self, totals: Floats) -> Floats:
        """A symmetric matrix for each free score."""
        (above, beside), factors = self._triangle
        entries = totals.reshape(-1, len(factors)) * _OFF_DIAGONAL / factors
        matrices = np.zeros((len(entries), self.basis.size, self.basis.size))
        matrices[:, above, beside] = matrices[:, beside, above] = entries
        return matrices

    def encode(self) -> pb.Curvature:
        return pb.Curvature(gradient=self._gradient.encode(), clip=self.clip)

    @classmethod
    def decode(cls, model: Model, message: pb.Curvature) -> Self:
        gradient = Gradient.decode(model, message.gradient)
        return cls(model, gradient.basis, gradient.clip, message.clip)

    @cached_property
    def _triangle(self) -> tuple[tuple[Ints, Ints], Ints]:
        above, beside = np.triu_indices(self.basis.size)
        return (above, beside), np.where(above == beside, _ON_DIAGONAL, _OFF_DIAGONAL)
