"""What the logistic sums share: the model at which they are taken, and its scores."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from collab_core.data.rows import MISSING_CODE, Floats, Ints, Rows
from collab_core.models.encoder import require
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.protocol.codec import malformed
from collab_core.protocol.model_codec import model_bytes, model_from
from collab_core.protocol.queries import Floors
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.v1 import node_pb2 as pb

MAX_WEIGHTS = 2_000  # a Hessian then takes 16 MB on the wire
_CELLS_AT_ONCE = 2**20
_Reply = TypeVar("_Reply")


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
    def free(self) -> int:
        return free_classes(len(self.model.classes))

    @property
    def size(self) -> int:
        """The free weights: for each free class, one an input and then a bias."""
        return self.free * (self.model.encoder.width + 1)

    @cached_property
    def sha256(self) -> str:
        arrays = np.concatenate([self.centre, self.scale]).astype("<f8")
        return hashlib.sha256(self.model.sha256.encode() + arrays.tobytes()).hexdigest()

    @property
    def weights(self) -> Floats:
        assert isinstance(self.model.rule, Linear)
        rule = self.model.rule
        return np.column_stack([rule.weights, rule.bias])[-self.free :].ravel()

    def summable(self, rows: Rows, floors: Floors) -> Iterator[tuple[Ints, Floats, Floats, Ints]]:
        """The rows that may go into sums, in parts: their places, inputs, scores and classes."""
        truth = self.model.class_codes(rows.labels)
        places = np.flatnonzero(truth != MISSING_CODE)
        inputs = floors.inputs(rows, self.model, self.centre)
        for part in self.parts(len(places)):
            yield places[part], *self.scored(inputs[places[part]]), truth[places[part]]

    def parts(self, rows: int) -> list[slice]:
        """Of a size that bounds the memory of a sum."""
        step = max(1, _CELLS_AT_ONCE // (self.size + len(self.model.classes) ** 2))
        return [slice(start, start + step) for start in range(0, rows, step)]

    def scored(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Scaled inputs with a 1 for the bias, and scores."""
        assert isinstance(self.model.rule, Linear)
        inputs = (inputs - self.centre) / self.scale
        return np.column_stack([inputs, np.ones(len(inputs))]), self.model.rule.scores(inputs)

    def encode(self) -> pb.Point:
        return pb.Point(model=model_bytes(self.model), centre=self.centre, scale=self.scale)

    @classmethod
    def decode(cls, message: pb.Point) -> "Point":
        return cls(model_from(message.model), np.array(message.centre), np.array(message.scale))


@dataclass(frozen=True, eq=False)
class PointQuery(SumQuery[_Reply]):
    """A sum that is taken at a point."""

    point: Point

    def models(self) -> list[Model]:
        return [self.point.model]

    def ignoring_case(self) -> Self:
        return replace(self, point=replace(self.point, model=self.point.model.ignoring_case))


def softmax(scores: Floats, truth: Ints, free: int) -> tuple[Floats, Floats, Floats]:
    """The free classes' chances, those less the truth, and each row's log partition."""
    log_sums = np.logaddexp.reduce(scores, axis=1)
    chances = np.exp(scores - log_sums[:, None])
    residuals = chances - (truth[:, None] == np.arange(scores.shape[1]))
    return chances[:, -free:], residuals[:, -free:], log_sums


def pack(symmetric: Floats) -> bytes:
    return symmetric[np.triu_indices(len(symmetric))].astype("<f8").tobytes()


def unpack(data: bytes, size: int) -> Floats:
    if len(data) != 4 * size * (size + 1) or not np.isfinite(np.frombuffer(data, "<f8")).all():
        raise malformed("its matrix does not fit the model")
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = np.frombuffer(data, "<f8")
    return np.asarray(upper + np.triu(upper, 1).T)
