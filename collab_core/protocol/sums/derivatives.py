"""The logistic loss over some rows, with its gradient and a bound on its Hessian.

The Hessians of a few points give a batch's rows away. So the matrix is X'X, at every point.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from collab_core.data.rows import Floats, Rows
from collab_core.protocol.codec import malformed
from collab_core.protocol.queries import Fingerprint, Floors, digest
from collab_core.protocol.sums.logistic import Point, PointQuery, pack, softmax, unpack
from collab_core.protocol.sums.query import ROUNDING
from collab_core.protocol.v1 import node_pb2 as pb

_LARGEST_SUM = 1e100  # of scaled inputs, so that a fit can square it


@dataclass(frozen=True, eq=False)
class Derivatives:
    """The summed loss, and its derivatives in the free weights."""

    rows: int
    loss: float
    gradient: Floats
    curvature: Floats  # for each free class, the sum of p (1 - p)
    matrix: Floats | None  # of the inputs and the bias; its corner counts the rows that are in it

    def __add__(self, other: "Derivatives") -> "Derivatives":
        matrices = [matrix for matrix in (self.matrix, other.matrix) if matrix is not None]
        return Derivatives(
            self.rows + other.rows,
            self.loss + other.loss,
            self.gradient + other.gradient,
            self.curvature + other.curvature,
            np.sum(matrices, axis=0) if matrices else None,
        )

    @property
    def payload_bytes(self) -> int:
        side = 0 if self.matrix is None else len(self.matrix)
        return 8 * (1 + self.gradient.size + self.curvature.size + side * (side + 1) // 2)


@dataclass(frozen=True, eq=False)
class SumDerivatives(PointQuery[Derivatives]):
    """Sum the loss at this point, with its gradient and, if asked, the second moments."""

    field = "derivatives"
    with_matrix: bool = False

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.point.sha256, "derivatives" if self.with_matrix else "gradient")

    @property
    def equations(self) -> int:
        return 1 + self.point.size + self.point.free

    @property
    def width(self) -> int:
        return self.point.model.encoder.width + 1

    @property
    def matrix_inputs(self) -> frozenset[str]:
        names = [*self.point.model.exact.encoder.names, "bias"]
        return frozenset(digest(name)[:8] for name in names if self.with_matrix)

    @property
    def fit(self) -> str:
        """The same for all the points of one fit."""
        point = self.point
        return digest((point.model.encoder, point.model.classes, point.centre.tobytes()))

    def compute(self, rows: Rows, floors: Floors) -> Derivatives:
        point, with_matrix = self.point, self.with_matrix and floors.allows_matrix
        loss, gradient, curvature = 0.0, np.zeros(point.size), np.zeros(point.free)
        matrix = np.zeros((self.width, self.width)) if with_matrix else None
        for _, inputs, scores, truth in point.summable(rows, floors):
            chances, residuals, log_sums = softmax(scores, truth, point.free)
            loss += float(log_sums.sum() - scores[np.arange(len(truth)), truth].sum())
            gradient += (residuals.T @ inputs).ravel()
            curvature += (chances * (1 - chances)).sum(axis=0)
            if matrix is not None:
                matrix += inputs.T @ inputs
        return Derivatives(len(rows), loss, gradient, curvature, matrix)

    def stretched(self, reply: Derivatives | None, rows: int, commonest: str) -> Derivatives:
        point, side = self.point, self.width
        if reply is None:
            nothing = np.zeros(point.size), np.zeros(point.free), np.zeros((side, side))
            return Derivatives(rows, 0.0, *nothing)
        has_matrix = reply.matrix is not None and reply.matrix[-1, -1] > 0
        matrix = reply.matrix if reply.matrix is not None and has_matrix else np.eye(side)
        return replace(reply, rows=rows, matrix=matrix * reply.rows / matrix[-1, -1])

    def extrapolated(self, reply: Derivatives, known: list[float]) -> Derivatives:
        """With the loss and gradient of the quadratic bound around an earlier `sketch`."""
        assert reply.matrix is not None
        weights, gradient = np.reshape(known[1:], (2, -1))
        step = self.point.weights - weights
        pull = self._bound(reply.matrix) @ step
        loss = known[0] + step @ (gradient + pull / 2)
        return replace(reply, loss=loss, gradient=gradient + pull, curvature=np.zeros(0))

    def sketch(self, reply: Derivatives) -> list[float]:
        return [reply.loss, *self.point.weights.tolist(), *reply.gradient.tolist()]

    def encode(self) -> pb.Point:
        message = self.point.encode()
        message.gradient_only = not self.with_matrix
        return message

    @classmethod
    def decode(cls, message: pb.Point) -> Self:
        return cls(Point.decode(message), not message.gradient_only)

    def encode_reply(self, reply: Derivatives) -> pb.Derivatives:
        return pb.Derivatives(
            rows=reply.rows,
            loss=reply.loss,
            gradient=reply.gradient,
            curvature=reply.curvature,
            hessian=b"" if reply.matrix is None else pack(self._bound(reply.matrix)),
        )

    def decode_reply(self, message: pb.Derivatives, rows: int) -> Derivatives:
        point, side, slack = self.point, self.width, ROUNDING * rows
        gradient, curvature, matrix = np.array(message.gradient), np.array(message.curvature), None
        if message.rows != rows:
            raise malformed(f"its gradient is over {message.rows:,} rows, and not {rows:,}")
        if message.hessian:
            hessian = unpack(message.hessian, point.size)
            matrix = self._second_moments(hessian, rows)
            if not len(curvature):  # an older node sends the Hessian itself
                curvature = hessian.diagonal()[side - 1 :: side]
        if len(gradient) != point.size or not (abs(gradient) <= _LARGEST_SUM).all():
            raise malformed("its gradient does not fit the model")
        # A row adds at most 1 to a bias's gradient, and a quarter to its curvature.
        if not -slack <= message.loss <= _LARGEST_SUM or (
            abs(gradient[side - 1 :: side]).max() > rows + slack
        ):
            raise malformed("its loss or gradient does not fit its rows")
        is_within = (curvature >= -slack) & (curvature <= rows / 4 + slack)
        if len(curvature) != point.free or not is_within.all():
            raise malformed("its curvature does not fit its rows")
        return Derivatives(
            rows, message.loss, gradient, curvature.clip(0), matrix if self.with_matrix else None
        )

    def _second_moments(self, hessian: Floats, rows: int) -> Floats:
        side, slack = self.width, ROUNDING * rows
        if abs(hessian).max() > _LARGEST_SUM:
            raise malformed("its matrix does not fit its rows")
        matrix = hessian[:side, :side] / self._bound(np.ones((1, 1)))[0, 0]
        if np.linalg.eigvalsh(matrix)[0] < -1e-6 * abs(matrix).max() - slack:
            raise malformed("its matrix is no sum of squares")
        if matrix[-1, -1] > rows + slack:
            raise malformed("its matrix does not fit its rows")
        # Where a model is sure of every row, an older node's Hessian is only rounding.
        return np.asarray(matrix * (matrix[-1, -1] > slack))

    def _bound(self, matrix: Floats) -> Floats:
        """No Hessian exceeds it (Boehning, "Multinomial logistic regression algorithm", 1992)."""
        classes, free = len(self.point.model.classes), self.point.free
        return np.asarray(np.kron((np.eye(free) - 1 / classes) / 2, matrix))
