"""The mistakes that a logistic fit would make on rows that it had not seen."""

import math
from dataclasses import dataclass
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

    def __add__(self, other: "HeldOut") -> "HeldOut":
        return HeldOut(self.table + other.table, self.fitted_mistakes + other.fitted_mistakes)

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
        scores = np.concatenate(
            [point.scored(model.inputs(rows.features[p]))[1] for p in point.parts(len(rows))]
        )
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

    def stretched(self, reply: HeldOut | None, rows: int, commonest: str) -> HeldOut:
        if reply is None:  # as of a coin
            coin = (Confusion(4, 2, 2, 1, 1) if self.positive else Confusion(4, 2)).counts
            reply = HeldOut(np.tile(coin, (len(shifts_for(self.positive)), 1)), 2)
        summed = at_shift(reply.table).rows
        return HeldOut(reply.table * rows // summed, reply.fitted_mistakes * rows // summed)

    def encode_reply(self, reply: HeldOut) -> pb.HeldOut:
        return encode_held_out(reply)

    def decode_reply(self, message: pb.HeldOut, rows: int) -> HeldOut:
        return decode_held_out(message, self.positive, rows, rows)


def encode_held_out(reply: HeldOut) -> pb.HeldOut:
    return pb.HeldOut(counts=reply.table.ravel().tolist(), fitted_mistakes=reply.fitted_mistakes)


def decode_held_out(message: pb.HeldOut, positive: str | None, held: int, fitted: int) -> HeldOut:
    """Its table is about `held` rows, and its `fitted_mistakes` about `fitted` ones."""
    shape = len(shifts_for(positive)), len(Confusion().counts)
    if len(message.counts) != math.prod(shape):
        raise malformed("its counts do not fit the request")
    if max(message.counts) > held or message.fitted_mistakes > fitted:
        raise malformed("it counts more than its rows")
    table = np.array(message.counts, dtype=np.int64).reshape(shape)
    if not all(Confusion.of(line).fits for line in table.tolist()):
        raise malformed("its counts do not fit each other")
    seen, positives = Confusion.of(table.T), 0 if positive is None else at_shift(table).positives
    if np.any(seen.rows != held) or np.any(seen.positives != positives):
        raise malformed("its counts are about other rows than were asked for")
    change = Confusion.of(np.diff(table, axis=0).T)
    if np.any(change.misses > 0) or np.any(change.false_alarms < 0):
        raise malformed("it calls fewer rows positive as their scores rise")
    return HeldOut(table, message.fitted_mistakes)
