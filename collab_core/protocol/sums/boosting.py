"""What the queries of boosting share: the model so far, and its residuals on some rows."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from collab_core.data.rows import MISSING_CODE, Bools, Floats, Ints, Rows
from collab_core.models.encoder import require
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Trees
from collab_core.protocol.codec import parse
from collab_core.protocol.model_codec import decode_trees, encode_trees, model_bytes, model_from
from collab_core.protocol.policy import Share
from collab_core.protocol.sums.logistic import free_classes, softmax
from collab_core.protocol.sums.query import SumQuery
from collab_core.protocol.v1 import model_pb2
from collab_core.protocol.v1 import node_pb2 as pb

MAX_SHAPES, _MAX_CELLS = 2_000, 1_000_000  # in one request
HELD_SHARE = 1 / 4
_SUBSAMPLE = 0.9  # of the rows, drawn in secret for each tree
_CELLS_AT_ONCE = 2**20
_Reply = TypeVar("_Reply")


class Part(StrEnum):
    """Some of a site's training rows."""

    ALL = "all"
    HELD = "held"  # kept from a fit, to judge it by
    FITTING = "fitting"
    EVEN = "even"
    ODD = "odd"

    def of(self, rows: int) -> Bools:
        place = np.arange(rows)
        held, odd = place % round(1 / HELD_SHARE) == 0, place % 2 == 1
        masks = {Part.HELD: held, Part.FITTING: ~held, Part.EVEN: ~odd, Part.ODD: odd}
        return np.asarray(masks.get(self, place >= 0))


class Progress:
    """A model's inputs and scores on some rows. It follows the model as trees are added."""

    def __init__(self, rows: Rows, model: Model) -> None:
        self._model = replace(model, rule=Trees.from_nodes(np.zeros(len(model.classes))))
        self.inputs, self.truth = model.inputs(rows.features), model.class_codes(rows.labels)
        self._sums = np.zeros((len(rows), len(model.classes)))

    @classmethod
    def of(cls, rows: Rows, model: Model) -> "Progress":
        """Each request of a fit brings the whole model, and only its new trees are worked out."""
        known = _PROGRESS.pop(rows, None)
        progress = known if known and known._leads_to(model) else cls(rows, model)
        rule, done = trees_of(model), len(trees_of(progress._model).roots)
        step = max(1, _CELLS_AT_ONCE // max(1, len(rule.roots) - done))
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            # Tree by tree, so that the sums do not depend on which requests came before.
            for leaves in rule.leaves(progress.inputs[part], done).T:
                cells = np.arange(len(leaves)), rule.target[leaves]
                progress._sums[part][cells] += rule.value[leaves]
        progress._model, _PROGRESS[rows] = model, progress
        return progress

    @property
    def scores(self) -> Floats:
        return self._sums + trees_of(self._model).bias

    def residuals(self) -> tuple[Floats, Floats]:
        """The log loss's gradient and curvature, by row and free class."""
        free = free_classes(len(self._model.classes))
        chances, residuals, _ = softmax(self.scores, self.truth, free)
        known = (self.truth != MISSING_CODE)[:, None]
        return residuals * known, chances * (1 - chances) * known

    def _leads_to(self, model: Model) -> bool:
        before, now = trees_of(self._model), trees_of(model)
        arrays = ((getattr(before, n), getattr(now, n)) for n in Trees.ARRAYS if n != "bias")
        mine, its = ((m.encoder, m.classes, m.caseless) for m in (self._model, model))
        return mine == its and all(np.array_equal(old, new[: len(old)]) for old, new in arrays)


_PROGRESS: WeakKeyDictionary[Rows, Progress] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class BoostingQuery(SumQuery[_Reply]):
    """A query about a model of trees, on a part of the rows."""

    share, by_batch = Share.TREES, False
    model: Model
    part: Part

    def __post_init__(self) -> None:
        trees_of(self.model)

    def models(self) -> list[Model]:
        return [self.model]

    def ignoring_case(self) -> Self:
        return replace(self, model=self.model.ignoring_case)

    def subsample(self, rows: int, rng: np.random.Generator) -> Bools:
        return self.part.of(rows) & (rng.random(rows) < _SUBSAMPLE)

    def encode_boosting(self) -> pb.Boosting:
        return pb.Boosting(model=model_bytes(self.model), part=self.part)


def decode_boosting(message: pb.Boosting) -> tuple[Model, Part]:
    require(message.part in list(Part), "it names an unknown part of the rows")
    return model_from(message.model), Part(message.part)


def trees_of(model: Model) -> Trees:
    require(isinstance(model.rule, Trees), "only trees can be boosted")
    assert isinstance(model.rule, Trees)
    return model.rule


@dataclass(frozen=True, eq=False)
class Shapes:
    """Trees whose leaves have no values yet."""

    trees: Trees

    @cached_property
    def leaves(self) -> int:
        return int((self.trees.feature == LEAF).sum())

    def leaf_numbers(self, inputs: Floats) -> Ints:
        """For each row and tree, the leaf that it reaches, counted over all the trees."""
        return np.asarray((np.cumsum(self.trees.feature == LEAF) - 1)[self.trees.leaves(inputs)])

    @cached_property
    def encoded(self) -> bytes:
        return encode_trees(self.trees).SerializeToString()

    @property
    def payload_bytes(self) -> int:
        return 16 * (len(self.trees.feature) - self.leaves)

    def check(self, model: Model) -> None:
        trees = self.trees
        require(len(trees.roots) <= MAX_SHAPES, f"it has more than {MAX_SHAPES:,} shapes")
        trees.check(model.encoder, len(model.classes))
        require(self.leaves * len(model.classes) <= _MAX_CELLS, "its shapes have too many leaves")
        # Otherwise a row could add to one leaf many times, beyond what floors and noise allow for.
        splits = trees.feature != LEAF
        reached = np.concatenate([trees.roots, trees.left[splits], trees.right[splits]])
        require(np.array_equal(np.sort(reached), np.arange(len(splits))), "its shapes share a node")

    @classmethod
    def decode(cls, data: bytes) -> "Shapes":
        return cls(decode_trees(parse(model_pb2.Trees, data)))
