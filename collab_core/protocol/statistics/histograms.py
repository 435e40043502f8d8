"""Histograms of each column: of rows, to survey a table, and of residuals, to grow a tree."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import Floats, Ints
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Trees
from collab_core.models.scored_rows import ScoredRows
from collab_core.protocol.codec import parse
from collab_core.protocol.model_codec import decode_trees, encode_trees
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.statistics.statistic import (
    COUNT,
    Statistic,
    fixed_point,
    require_rising,
    require_sum,
)
from collab_core.protocol.v1 import model_pb2
from collab_core.protocol.v1 import node_pb2 as pb

_LONGEST_RESIDUAL = 2**20  # in whole numbers


@dataclass(frozen=True, eq=False)
class _Binned(Statistic):
    """Its columns are the model's numbers, each with its `cuts`, and then its categories.

    A column's first bin holds the gaps, and any category that the model does not name. A number
    then has a bin up to and including each cut, and one above the last.
    """

    cuts: tuple[Floats, ...]

    def __post_init__(self) -> None:
        require(len(self.cuts) == len(self.model.encoder.numbers), "its cuts do not fit its inputs")
        for cuts in self.cuts:
            require_rising(cuts, "cuts")
        super().__post_init__()

    @cached_property
    def bin_counts(self) -> list[int]:
        levels = (len(category.levels) for category in self.model.encoder.categories)
        return [*(len(cuts) + 2 for cuts in self.cuts), *(count + 1 for count in levels)]

    def _encoded_cuts(self) -> list[pb.Cuts]:
        return [pb.Cuts(values=cuts.tolist()) for cuts in self.cuts]


@dataclass(frozen=True, eq=False)
class Histograms(_Binned):
    """Counts the rows in each bin of each column, and last in each bin of the label."""

    field = "histograms"

    @property
    def levels(self) -> set[ShareLevel]:
        return {ShareLevel.SUMMARIES, ShareLevel.TREES}

    @property
    def size(self) -> int:
        return sum(self._sizes)

    @property
    def sensitivity(self) -> float:
        return math.sqrt(2 * len(self._sizes)) * COUNT

    @property
    def most_in_a_cell(self) -> int:
        return COUNT

    def compute(self, rows: ScoredRows) -> Ints:
        columns = [
            *rows.bins(self.model, self.cuts).T[:-1],
            self.model.outcome.bins_of(rows.truth(self.model)) + 1,
        ]
        counts = (np.bincount(c, minlength=n) for c, n in zip(columns, self._sizes, strict=True))
        return np.concatenate([COUNT * its for its in counts])

    def by_column(self, totals: Floats) -> list[Floats]:
        return np.split(totals, np.cumsum(self._sizes)[:-1])

    def check_cells(self, cells: Ints, rows: int, noise: float) -> None:
        super().check_cells(cells, rows, noise)
        for column in np.split(cells, np.cumsum(self._sizes)[:-1]):
            require_sum(column, COUNT * rows, COUNT * rows, noise)

    def encode(self) -> pb.Histograms:
        return pb.Histograms(cuts=self._encoded_cuts())

    @classmethod
    def decode(cls, model: Model, message: pb.Histograms) -> Self:
        return cls(model, tuple(np.array(cuts.values) for cuts in message.cuts))

    @property
    def _sizes(self) -> list[int]:
        return [*self.bin_counts, self.model.outcome.label_bins + 1]


@dataclass(frozen=True, eq=False)
class Residuals(_Binned):
    """Sums a model's residuals in each leaf of a `shape`, by the bins of that leaf's `columns`.

    The cells are by leaf, column, bin, side and free score. The outcome's two `sides` are summed
    apart, and so give the curvature too at no further cost. One column beyond the last has a single
    bin, for a leaf's whole sum. A row's sides are first shortened to the length `clip`.
    """

    field = "residuals"

    shape: Trees
    columns: Ints  # a line for each leaf
    clip: float

    def __post_init__(self) -> None:
        require(isinstance(self.model.rule, Trees), "only trees can be boosted")
        self.shape.check(self.model.encoder, self.model.outcome.width)
        leaves, columns = (self.shape.feature == LEAF).sum(), self.columns
        require(len(self.shape.roots) == 1 and len(columns) == leaves, "its shape is not one tree")
        require(columns.size and columns.max() <= len(self.bin_counts), "it has no such column")
        require(1e-6 <= self.clip <= 2, "it has no usable clip")
        super().__post_init__()

    @property
    def levels(self) -> set[ShareLevel]:
        return {ShareLevel.TREES}

    @cached_property
    def starts(self) -> Ints:
        """Where each leaf's columns begin among all the bins, and where the last one ends."""
        return np.append(0, np.array([*self.bin_counts, 1])[self.columns].cumsum())

    @property
    def size(self) -> int:
        return int(self.starts[-1]) * 2 * self.model.outcome.free

    @property
    def sensitivity(self) -> float:
        # No cell is negative, so two rows are at most a right angle apart.
        return math.sqrt(2 * self.columns.shape[1]) * _LONGEST_RESIDUAL

    @property
    def most_in_a_cell(self) -> int:
        return _LONGEST_RESIDUAL

    @property
    def unit(self) -> float:
        return self.clip / _LONGEST_RESIDUAL

    @property
    def work_per_row(self) -> int:
        return super().work_per_row + 2 * len(self.columns.T) * self.model.outcome.free

    @property
    def width(self) -> int:
        return max(super().width, self.columns.shape[1])

    def compute(self, rows: ScoredRows) -> Ints:
        model, bins = self.model, int(self.starts[-1])
        sides = np.hstack(model.outcome.sides(rows.boosted_scores(model), rows.truth(model)))
        whole = fixed_point(sides.clip(0) / self.clip, _LONGEST_RESIDUAL)
        nodes = rows.leaves(model, self.shape)[:, 0]
        leaves = (np.cumsum(self.shape.feature == LEAF) - 1)[nodes]
        places = np.take_along_axis(rows.bins(model, self.cuts), self.columns[leaves], axis=1)
        places += self.starts[:-1].reshape(self.columns.shape)[leaves]
        sums = [np.bincount(places.ravel(), its.repeat(places.shape[1]), bins) for its in whole.T]
        return np.column_stack(sums).ravel().astype(np.int64)

    def check_cells(self, cells: Ints, rows: int, noise: float) -> None:
        super().check_cells(cells, rows, noise)
        most_a_column = _LONGEST_RESIDUAL * math.sqrt(2 * self.model.outcome.free)
        require_sum(cells, 0, rows * self.columns.shape[1] * most_a_column, noise)

    def encode(self) -> pb.Residuals:
        return pb.Residuals(
            cuts=self._encoded_cuts(),
            shape=encode_trees(self.shape).SerializeToString(),
            columns=self.columns.ravel().tolist(),
            clip=self.clip,
        )

    @classmethod
    def decode(cls, model: Model, message: pb.Residuals) -> Self:
        shape = decode_trees(parse(model_pb2.Trees, message.shape))
        columns, leaves = np.array(message.columns, np.int64), int((shape.feature == LEAF).sum())
        require(leaves and not len(columns) % leaves, "its columns do not fit its leaves")
        cuts = tuple(np.array(its.values) for its in message.cuts)
        return cls(model, cuts, shape, columns.reshape(leaves, -1), message.clip)
