"""Counts of the cells that a model was not made for. They need no label."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Floats, Ints
from collab_core.models.model import Model
from collab_core.models.scored_rows import ScoredRows
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.statistics.statistic import COUNT, Statistic
from collab_core.protocol.v1 import node_pb2 as pb


@dataclass(frozen=True, eq=False)
class OddCells(Statistic):
    """For each of the model's numbers and then its categories: the gaps, and the other odd cells.

    Those are numbers outside their range, and categories that the model does not name. A row with
    more than `clip` odd cells counts for less in each, so that it needs no more noise.
    """

    field = "odd_cells"

    lows: Floats
    highs: Floats
    clip: float

    def __post_init__(self) -> None:
        numbers = len(self.model.encoder.numbers)
        require(len(self.lows) == len(self.highs) == numbers, "its ranges do not fit its inputs")
        require((self.lows <= self.highs).all(), "a range is empty")
        require(1 <= self.clip <= self.size, "it has no usable clip")
        super().__post_init__()

    @property
    def levels(self) -> set[ShareLevel]:
        return set(ShareLevel)

    @property
    def columns(self) -> list[str]:
        encoder = self.model.encoder
        return [*(its.column for its in encoder.numbers), *(c.column for c in encoder.categories)]

    @property
    def size(self) -> int:
        return 2 * len(self.columns)

    @property
    def sensitivity(self) -> float:
        # No cell is negative, so two rows are at most a right angle apart.
        return math.sqrt(2 * self.clip) * COUNT

    @property
    def most_in_a_cell(self) -> int:
        return COUNT

    def compute(self, rows: ScoredRows) -> Ints:
        encoder, features, flags = self.model.encoder, rows.features, []
        numbers = features.as_numbers([number.column for number in encoder.numbers]).T
        for cells, low, high in zip(numbers, self.lows, self.highs, strict=True):
            flags += [np.isnan(cells), (cells < low) | (cells > high)]
        for category in encoder.categories:
            column = features.as_coded(category.column)
            is_unnamed = category.places(features) == MISSING_CODE
            is_blank = column.codes == MISSING_CODE
            is_blank |= column.codes_in([NOT_AVAILABLE, NOT_AVAILABLE.lower()]) != MISSING_CODE
            flags += [is_unnamed & is_blank, is_unnamed & ~is_blank]
        odd = np.column_stack(flags)
        weights = np.floor(COUNT * np.sqrt(self.clip / odd.sum(axis=1).clip(self.clip)))
        return np.asarray(weights.astype(np.int64) @ odd)

    def encode(self) -> pb.OddCells:
        return pb.OddCells(lows=self.lows.tolist(), highs=self.highs.tolist(), clip=self.clip)

    @classmethod
    def decode(cls, model: Model, message: pb.OddCells) -> Self:
        return cls(model, np.array(message.lows), np.array(message.highs), message.clip)
