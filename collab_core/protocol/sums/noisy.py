"""The queries that a site with a privacy budget answers: whole numbers, to which it adds noise.

Invariants:
- the number of cells depends on the request alone;
- each row adds to the cells by itself, so replacing one moves them by at most the `sensitivity`;
- no cell's value can make a computation fail.
"""

import math
import operator
from abc import abstractmethod
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import accumulate, pairwise
from typing import ClassVar, Self

import numpy as np

from collab_core.data.rows import Floats, Ints, Rows
from collab_core.models.encoder import require
from collab_core.models.model import Model
from collab_core.protocol.codec import malformed
from collab_core.protocol.metrics import Confusion
from collab_core.protocol.model_codec import model_bytes, model_from
from collab_core.protocol.queries import Fingerprint, Floors, digest
from collab_core.protocol.subgroups import check_partitions, outcomes
from collab_core.protocol.sums.boosting import Progress, Shapes, trees_of
from collab_core.protocol.sums.logistic import free_classes
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.sums.thresholds import margins
from collab_core.protocol.usage import Action
from collab_core.protocol.v1 import node_pb2 as pb

UNITS = 1_024  # whole numbers to a clipped residual
_LEAST_SCALE, _MOST_SCALE = 1e-3, 1e12
_MAX_EDGES = 256
# What one row in each cell of a test adds to a Confusion. The first kind is only counted in a
# subgroup, since the rows of a whole test are known.
_OVERALL = (Confusion(1), Confusion(1, mistakes=1))
_BY_CLASS = (
    Confusion(1),
    Confusion(1, positives=1),
    Confusion(1, mistakes=1, positives=1, misses=1),
    Confusion(1, mistakes=1, false_alarms=1),
    Confusion(1, mistakes=1),
)


class Mechanism(StrEnum):
    LAPLACE = "laplace"  # whose sensitivity is in the L1 norm
    GAUSSIAN = "gaussian"  # and in the L2 norm


# In scales. An honest draw is further out with a chance under 1e-21.
_MOST_NOISE = {Mechanism.LAPLACE: 50, Mechanism.GAUSSIAN: 12}


@dataclass(frozen=True, eq=False)
class NoisyCells:
    """A reply. Any cell may be negative, or more than there are rows."""

    cells: Ints

    @property
    def payload_bytes(self) -> int:
        return 8 * self.cells.size


@dataclass(frozen=True, eq=False)
class NoisyQuery(SumQuery[NoisyCells]):
    """A query whose cells leave only with noise of this `scale`."""

    mechanism: ClassVar[Mechanism] = Mechanism.GAUSSIAN
    by_batch = False
    model: Model
    scale: float

    def __post_init__(self) -> None:
        require(_LEAST_SCALE <= self.scale <= _MOST_SCALE, "its noise has no usable scale")

    @property
    @abstractmethod
    def sensitivity(self) -> float: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """Its cells."""

    @property
    def most_a_row(self) -> int:
        return 1

    @abstractmethod
    def totals(self, rows: int) -> list[tuple[slice, float, float]]:
        """Runs of its cells, with the least and the most that each adds up to before the noise."""

    def may_cover(self, rows: int, span: int) -> bool:
        return rows == span

    def models(self) -> list[Model]:
        return [self.model]

    def ignoring_case(self) -> Self:
        return replace(self, model=self.model.ignoring_case)

    def spending(self, budget: float) -> Self:
        """With the least noise that keeps within that much dp-epsilon, or rho if it is Gaussian."""
        is_laplace = self.mechanism is Mechanism.LAPLACE
        scale = self.sensitivity / (budget if is_laplace else math.sqrt(2 * budget))
        return replace(self, scale=scale * (1 + 1e-6))  # a site rounds its costs up

    def encode_reply(self, reply: NoisyCells) -> pb.NoisyCells:
        return pb.NoisyCells(cells=reply.cells.tolist())

    def decode_reply(self, message: pb.NoisyCells, rows: int) -> NoisyCells:
        noise = _MOST_NOISE[self.mechanism] * max(1, self.scale)
        if len(message.cells) != self.size:
            raise malformed("its cells do not fit the request")
        if not -noise <= min(message.cells) <= max(message.cells) <= rows * self.most_a_row + noise:
            raise malformed("a cell is further from its rows than its noise explains")
        for run, least, most in self.totals(rows):
            cells = message.cells[run]
            reach = noise * math.sqrt(len(cells))
            if not least - reach <= sum(cells) <= most + reach:
                raise malformed("its cells add up to more or less than its rows and noise explain")
        return NoisyCells(np.array(message.cells, dtype=np.int64))


@dataclass(frozen=True, eq=False)
class NoisyScore(NoisyQuery):
    """An error test. Which rows are positive, or in a subgroup, is private too."""

    field, mechanism, share = "noisy_score", Mechanism.LAPLACE, None
    certifying: bool = True
    positive: str | None = None
    partitions: tuple[Model, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_partitions(self.partitions)

    @property
    def action(self) -> Action:  # type: ignore[override]
        return Action.CERTIFY if self.certifying else Action.SCORE

    @property
    def units(self) -> tuple[Confusion, ...]:
        names = [name for partition in self.partitions for name in partition.classes]
        return (
            *(replace(kind, rows=0) for kind in self._kinds[1:]),
            *(Confusion(groups={name: kind}) for name in names for kind in self._kinds),
        )

    @property
    def _kinds(self) -> tuple[Confusion, ...]:
        return _OVERALL if self.positive is None else _BY_CLASS

    @property
    def size(self) -> int:
        return len(self.units)

    def totals(self, rows: int) -> list[tuple[slice, float, float]]:
        sizes = [len(partition.classes) * len(self._kinds) for partition in self.partitions]
        stops = list(accumulate([len(self._kinds) - 1, *sizes]))
        return [(slice(stops[0]), 0, rows), *((slice(*its), rows, rows) for its in pairwise(stops))]

    @property
    def sensitivity(self) -> float:
        """A replaced row leaves one cell and joins another, overall and in each partition."""
        return (1 if self.positive is None else 2) + 2 * len(self.partitions)

    @property
    def fingerprint(self) -> Fingerprint:
        detail = digest((self.positive, self.scale, [p.sha256 for p in self.partitions]))
        return Fingerprint(self.model.sha256, f"noisy score {detail}")

    def models(self) -> list[Model]:
        return [self.model, *self.partitions]

    def ignoring_case(self) -> Self:
        partitions = tuple(partition.ignoring_case for partition in self.partitions)
        return replace(super().ignoring_case(), partitions=partitions)

    def compute(self, rows: Rows, floors: Floors) -> NoisyCells:
        added, kinds = outcomes(self.model, rows, self.positive), [k.counts for k in self._kinds]
        kind = (added[:, None] == np.array(kinds)).all(axis=2).argmax(axis=1)
        cells = [np.bincount(kind, minlength=len(kinds))[1:]]
        for partition in self.partitions:
            places = partition.predict(rows.features).codes * len(kinds) + kind
            cells.append(np.bincount(places, minlength=len(partition.classes) * len(kinds)))
        return NoisyCells(np.concatenate(cells))

    def confusion(self, reply: NoisyCells, rows: int) -> Confusion:
        """Its counts are as noisy as the cells, and need not fit each other."""
        return sum(map(operator.mul, self.units, reply.cells.tolist()), Confusion(rows))

    def encode(self) -> pb.NoisyScoreRequest:
        return pb.NoisyScoreRequest(
            model=model_bytes(self.model),
            scale=self.scale,
            certifying=self.certifying,
            positive=self.positive,
            partitions=map(model_bytes, self.partitions),
        )

    @classmethod
    def decode(cls, message: pb.NoisyScoreRequest) -> Self:
        positive = message.positive if message.HasField("positive") else None
        partitions = tuple(map(model_from, message.partitions))
        return cls(
            model_from(message.model), message.scale, message.certifying, positive, partitions
        )


@dataclass(frozen=True, eq=False)
class NoisyLeafSums(NoisyQuery):
    """For each leaf and free class, the sums of the positive and of the negative residuals.

    Their difference is the gradient. Their total stands in for the curvature, at no further cost.
    """

    field = "noisy_leaf_sums"
    shapes: Shapes
    clip: float

    def __post_init__(self) -> None:
        super().__post_init__()
        trees_of(self.model)
        self.shapes.check(self.model)
        require(self.size and 1e-6 <= self.clip <= 2, "it has no shape, or no usable clip")

    @property
    def size(self) -> int:
        return 2 * self.shapes.leaves * free_classes(len(self.model.classes))

    @property
    def most_a_row(self) -> int:
        return UNITS

    def totals(self, rows: int) -> list[tuple[slice, float, float]]:
        a_row = UNITS * math.sqrt(free_classes(len(self.model.classes)))  # in each tree
        return [(slice(None), 0, rows * a_row * len(self.shapes.trees.roots))]

    @property
    def sensitivity(self) -> float:
        # In each tree, two rows' parts are never negative, so they are at most a right angle apart.
        return math.sqrt(2 * len(self.shapes.trees.roots)) * UNITS * (1 + 1e-9)

    @property
    def fingerprint(self) -> Fingerprint:
        detail = digest((self.shapes.encoded, self.clip, self.scale))
        return Fingerprint(self.model.sha256, f"noisy leaves {detail}")

    def compute(self, rows: Rows, floors: Floors) -> NoisyCells:
        progress = Progress.of(rows, self.model)
        residuals = np.nan_to_num(progress.residuals()[0]).clip(-1, 1)
        lengths = np.linalg.norm(residuals, axis=1, keepdims=True).clip(self.clip)
        whole = np.trunc(residuals / lengths * UNITS)
        leaves = self.shapes.leaf_numbers(progress.inputs)
        parts = np.concatenate([whole.clip(0), (-whole).clip(0)], axis=1)
        sums = [
            np.bincount(leaves.ravel(), np.repeat(part, leaves.shape[1]), self.shapes.leaves)
            for part in parts.T
        ]
        return NoisyCells(np.ravel(sums).astype(np.int64))

    def sums(self, reply: NoisyCells) -> Floats:
        """By sign, free class and leaf."""
        return np.asarray(reply.cells.reshape(2, -1, self.shapes.leaves) * (self.clip / UNITS))

    def encode(self) -> pb.NoisyLeafSumsRequest:
        model, shapes = model_bytes(self.model), self.shapes.encoded
        return pb.NoisyLeafSumsRequest(model=model, shapes=shapes, clip=self.clip, scale=self.scale)

    @classmethod
    def decode(cls, message: pb.NoisyLeafSumsRequest) -> Self:
        shapes = Shapes.decode(message.shapes)
        return cls(model_from(message.model), message.scale, shapes, message.clip)


@dataclass(frozen=True, eq=False)
class NoisyMargins(NoisyQuery):
    """The mistakes or, with a positive class, a histogram from which a threshold can be chosen."""

    field = "noisy_margins"
    positive: str | None = None
    edges: tuple[float, ...] = ()
    trains: bool = True  # how the bill counts its rows

    @property
    def action(self) -> Action:  # type: ignore[override]
        return Action.SUM if self.trains else Action.SCORE

    def __post_init__(self) -> None:
        super().__post_init__()
        is_rising = np.isfinite(self.edges).all() and (np.diff(self.edges) > 0).all()
        require(len(self.edges) <= _MAX_EDGES and is_rising, "its edges are not rising numbers")

    @property
    def size(self) -> int:
        return 1 if self.positive is None else 3 * (len(self.edges) + 1)

    def totals(self, rows: int) -> list[tuple[slice, float, float]]:
        return [(slice(None), 0 if self.positive is None else rows, rows)]

    @property
    def sensitivity(self) -> float:
        return 1 if self.positive is None else math.sqrt(2) * (1 + 1e-9)

    @property
    def fingerprint(self) -> Fingerprint:
        detail = digest((self.positive, self.edges, self.scale))
        return Fingerprint(self.model.sha256, f"noisy margins {detail}")

    def compute(self, rows: Rows, floors: Floors) -> NoisyCells:
        model = self.model
        scores, truth = model.scores(rows.features), model.class_codes(rows.labels)
        if self.positive is None:
            return NoisyCells(np.array([(scores.argmax(axis=1) != truth).sum()]))
        needed, is_positive, otherwise_right = margins(
            scores, truth, model.class_code(self.positive)
        )
        kinds = np.where(is_positive, 0, np.where(otherwise_right, 1, 2))
        cells = kinds * (len(self.edges) + 1) + np.searchsorted(self.edges, needed, side="right")
        return NoisyCells(np.bincount(cells, minlength=self.size))

    def encode(self) -> pb.NoisyMarginsRequest:
        return pb.NoisyMarginsRequest(
            model=model_bytes(self.model),
            scale=self.scale,
            positive=self.positive,
            edges=self.edges,
            trains=self.trains,
        )

    @classmethod
    def decode(cls, message: pb.NoisyMarginsRequest) -> Self:
        positive = message.positive if message.HasField("positive") else None
        return cls(
            model_from(message.model), message.scale, positive, tuple(message.edges), message.trains
        )
