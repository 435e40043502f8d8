"""The logistic loss over some rows, with its gradient and Hessian."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from collab_core.data.rows import Floats, Rows
from collab_core.protocol.codec import malformed
from collab_core.protocol.queries import Fingerprint, Floors
from collab_core.protocol.sums.logistic import Point, PointQuery, pack, softmax, unpack
from collab_core.protocol.v1 import node_pb2 as pb


@dataclass(frozen=True, eq=False)
class Derivatives:
    """The summed loss, and its derivatives in the free weights."""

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
class SumDerivatives(PointQuery[Derivatives]):
    """Sum the loss at this point, with its gradient and Hessian."""

    field = "derivatives"

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.point.sha256, "derivatives")

    def compute(self, rows: Rows, floors: Floors) -> Derivatives:
        size, free = self.point.size, self.point.free
        loss, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
        for _, inputs, scores, truth in self.point.summable(rows, floors):
            chances, residuals, log_sums = softmax(scores, truth, free)
            loss += float(log_sums.sum() - scores[np.arange(len(truth)), truth].sum())
            gradient += (residuals.T @ inputs).ravel()
            weighted = (chances[:, :, None] * inputs[:, None, :]).reshape(len(inputs), size)
            hessian -= weighted.T @ weighted
            for start in range(0, size, inputs.shape[1]):
                block = slice(start, start + inputs.shape[1])
                hessian[block, block] += weighted[:, block].T @ inputs
        # Exactly symmetric, so that the half which crosses the wire is all of it.
        return Derivatives(len(rows), loss, gradient, np.triu(hessian) + np.triu(hessian, 1).T)

    def encode(self) -> pb.Point:
        return self.point.encode()

    @classmethod
    def decode(cls, message: pb.Point) -> Self:
        return cls(Point.decode(message))

    def encode_reply(self, reply: Derivatives) -> pb.Derivatives:
        return pb.Derivatives(
            rows=reply.rows, loss=reply.loss, gradient=reply.gradient, hessian=pack(reply.hessian)
        )

    def decode_reply(self, message: pb.Derivatives, rows: int) -> Derivatives:
        gradient, size = np.array(message.gradient), self.point.size
        if len(gradient) != size or not np.isfinite(gradient + message.loss).all():
            raise malformed("its gradient does not fit the model")
        return Derivatives(message.rows, message.loss, gradient, unpack(message.hessian, size))
