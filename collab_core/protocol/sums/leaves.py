"""Sums of residuals over the leaves of given shapes, and a model's mistakes on held rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from collab_core.data.rows import Floats, Rows
from collab_core.protocol.codec import malformed
from collab_core.protocol.queries import Fingerprint, Floors, digest
from collab_core.protocol.sums.boosting import BoostingQuery, Progress, Shapes, decode_boosting
from collab_core.protocol.sums.held_out import HeldOut, decode_held_out, encode_held_out
from collab_core.protocol.sums.logistic import free_classes
from collab_core.protocol.sums.query import ROUNDING
from collab_core.protocol.sums.thresholds import confusions, shifts_for
from collab_core.protocol.v1 import node_pb2 as pb


@dataclass(frozen=True, eq=False)
class LeafSums:
    """The log loss's gradient and curvature, by leaf and free class."""

    gradients: Floats
    hessians: Floats

    def __add__(self, other: "LeafSums") -> "LeafSums":
        return LeafSums(self.gradients + other.gradients, self.hessians + other.hessians)

    @property
    def payload_bytes(self) -> int:
        return 16 * self.gradients.size


@dataclass(frozen=True, eq=False)
class SumLeaves(BoostingQuery[LeafSums]):
    """Sum each leaf that has enough rows.

    Each tree has a secret subsample of its own, so no total gives back a leaf that is withheld.
    """

    field = "leaf_sums"
    shapes: Shapes

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shapes.check(self.model)

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.model.sha256, f"leaves {digest((self.part, self.shapes.encoded))}")

    def compute(self, rows: Rows, floors: Floors) -> LeafSums:
        progress, rng = Progress.of(rows, self.model), floors.generator(repr(self.fingerprint))
        leaves, size = self.shapes.leaf_numbers(progress.inputs), self.shapes.leaves
        chosen = np.column_stack([self.subsample(len(rows), rng) for _ in leaves.T])
        places, leaves = np.nonzero(chosen)[0], leaves[chosen]
        is_large = np.bincount(leaves, minlength=size) >= floors.minimum

        def summed(values: Floats) -> Floats:
            columns = [np.bincount(leaves, column[places], size) for column in values.T]
            return np.asarray(np.column_stack(columns) * is_large[:, None], dtype=float)

        return LeafSums(*map(summed, progress.residuals()))

    def encode(self) -> pb.LeafSumsRequest:
        return pb.LeafSumsRequest(boosting=self.encode_boosting(), shapes=self.shapes.encoded)

    @classmethod
    def decode(cls, message: pb.LeafSumsRequest) -> Self:
        return cls(*decode_boosting(message.boosting), Shapes.decode(message.shapes))

    def encode_reply(self, reply: LeafSums) -> pb.LeafSums:
        return pb.LeafSums(gradients=reply.gradients.ravel(), hessians=reply.hessians.ravel())

    def decode_reply(self, message: pb.LeafSums, rows: int) -> LeafSums:
        shape = self.shapes.leaves, free_classes(len(self.model.classes))
        gradients, hessians = np.array(message.gradients), np.array(message.hessians)
        if not gradients.size == hessians.size == shape[0] * shape[1]:
            raise malformed("its sums do not fit the shapes")
        gradients, hessians = gradients.reshape(shape), hessians.reshape(shape)
        # In each tree, a row adds at most a quarter to one of these.
        sizes = np.maximum(abs(gradients) / 4, hessians).max(axis=1)
        most = rows * (1 + ROUNDING) / 4
        if not ((hessians >= 0).all() and (sizes <= most).all()):
            raise malformed("a leaf's sum does not fit its rows")
        if sizes.sum() > most * len(self.shapes.trees.roots):
            raise malformed("its leaves hold more than its rows")
        return LeafSums(gradients, hessians)


@dataclass(frozen=True, eq=False)
class SumThresholds(BoostingQuery[HeldOut]):
    """Count the mistakes on a part of the rows, at each threshold for the positive class."""

    field = "thresholds"
    positive: str | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.model.sha256, f"thresholds {digest((self.part, self.positive))}")

    def compute(self, rows: Rows, floors: Floors) -> HeldOut:
        progress, chosen = Progress.of(rows, self.model), self.part.of(len(rows))
        scores, truth = progress.scores, progress.truth
        positive, shifts = self.model.class_code(self.positive), shifts_for(self.positive)
        elsewhere = int((scores.argmax(axis=1) != truth)[~chosen].sum())
        return HeldOut(confusions(scores[chosen], truth[chosen], positive, shifts), elsewhere)

    def encode(self) -> pb.ThresholdsRequest:
        return pb.ThresholdsRequest(boosting=self.encode_boosting(), positive=self.positive)

    @classmethod
    def decode(cls, message: pb.ThresholdsRequest) -> Self:
        positive = message.positive if message.HasField("positive") else None
        return cls(*decode_boosting(message.boosting), positive)

    def encode_reply(self, reply: HeldOut) -> pb.HeldOut:
        return encode_held_out(reply)

    def decode_reply(self, message: pb.HeldOut, rows: int) -> HeldOut:
        held = int(self.part.of(rows).sum())
        return decode_held_out(message, self.positive, held, rows - held)
