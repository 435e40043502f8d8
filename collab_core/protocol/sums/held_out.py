"""The mistakes that a logistic fit would make on rows that it had not seen."""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from collab_core.data.rows import Floats, Ints, Rows
from collab_core.protocol.codec import malformed
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.queries import Fingerprint, Floors, digest
from collab_core.protocol.sums.logistic import Point, PointQuery, pack, softmax, unpack
from collab_core.protocol.sums.thresholds import at_shift, confusions, shifts_for
from collab_core.protocol.v1 import node_pb2 as pb


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Leave-one-out counts: a table of `confusions`, and the mistakes of the fit itself."""

    table: Ints
    fitted_mistakes: int

    def __len__(self) -> int:
        return at_shift(self.table, 0).rows

    @property
    def payload_bytes(self) -> int:
        return 8 * (self.table.size + 1)


@dataclass(frozen=True, eq=False)
class SumHeldOut(PointQuery[HeldOut]):
    """Take each row out of the fit by one Newton step, and count the mistakes then made."""

    field = "held_out"

    covariance: Floats  # the inverse Hessian of the penalised loss over all the sites' rows
    positive: str | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        detail = digest((self.positive, self.covariance.tobytes()))
        return Fingerprint(self.point.sha256, f"held out {detail}")

    def compute(self, rows: Rows, floors: Floors) -> HeldOut:
        point, model = self.point, self.point.model
        free, truth = point.free, model.class_codes(rows.labels)
        scores = np.concatenate([point.scored(rows.features[p])[1] for p in point.parts(len(rows))])
        fitted = int((scores.argmax(axis=1) != truth).sum())
        blocks = self.covariance.reshape(free, -1, free, point.size // free)
        for places, inputs, its_scores, its_truth in point.summable(rows, floors):
            chances, residuals, _ = softmax(its_scores, its_truth, free)
            parts = [np.einsum("ndq,nq->nd", np.tensordot(inputs, b, 1), inputs) for b in blocks]
            leverage = np.stack(parts, axis=1)
            curvature = chances[:, :, None] * (np.eye(free) - chances[:, None, :])
            kept = np.eye(free) * (1 + 1e-9) - curvature @ leverage
            step = leverage @ np.linalg.solve(kept, residuals[:, :, None])
            scores[places, -free:] += step[:, :, 0]
        positive, shifts = model.class_code(self.positive), shifts_for(self.positive)
        return HeldOut(confusions(scores, truth, positive, shifts), fitted)

    def encode(self) -> pb.HeldOutRequest:
        point, covariance = self.point.encode(), pack(self.covariance)
        return pb.HeldOutRequest(point=point, covariance=covariance, positive=self.positive)

    @classmethod
    def decode(cls, message: pb.HeldOutRequest) -> Self:
        point = Point.decode(message.point)
        positive = message.positive if message.HasField("positive") else None
        return cls(point, unpack(message.covariance, point.size), positive)

    def encode_reply(self, reply: HeldOut) -> pb.HeldOut:
        counts = reply.table.ravel().tolist()
        return pb.HeldOut(counts=counts, fitted_mistakes=reply.fitted_mistakes)

    def decode_reply(self, message: pb.HeldOut, rows: int) -> HeldOut:
        shape = len(shifts_for(self.positive)), len(fields(Confusion))
        if len(message.counts) != math.prod(shape) or max(message.counts) > rows:
            raise malformed("its counts do not fit the request")
        return HeldOut(np.array(message.counts).reshape(shape), message.fitted_mistakes)
