"""Each column's gaps, and its sum and sum of squares or its categories' counts."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from collab_core.base.errors import require
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Floats, Ints, amounts_of
from collab_core.models.model import Model
from collab_core.models.scored_rows import ScoredRows
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.statistics.statistic import Statistic
from collab_core.protocol.v1 import node_pb2 as pb

_ONE = 2**40  # so fine that an exact sum may take a range far wider than its column
MOST_ROWS_DESCRIBED = 4_000_000  # whose sums still fit a cell
_FURTHEST = 1e150


@dataclass(frozen=True, eq=False)
class Moments(Statistic):
    """Its numbers are the model's, and last the label's amount. Each is cut to its range.

    A number has cells for its gaps, for its place in that range from -1 to 1, and for that place's
    square. A category, and last the label's class, has cells for gaps, other values and each level.
    """

    field, is_signed = "moments", True

    lows: Floats
    highs: Floats

    def __post_init__(self) -> None:
        numbers = len(self.model.encoder.numbers) + 1
        require(len(self.lows) == len(self.highs) == numbers, "its ranges do not fit its inputs")
        is_finite = (abs(np.append(self.lows, self.highs)) < _FURTHEST).all()
        require(is_finite and (self.highs - self.lows > 1 / _FURTHEST).all(), "a range is empty")
        super().__post_init__()

    @property
    def levels(self) -> set[ShareLevel]:
        return set(ShareLevel) - {ShareLevel.COUNTS}

    @property
    def size(self) -> int:
        return 3 * len(self.lows) + sum(self._category_sizes)

    @property
    def sensitivity(self) -> float:
        # A number moves its cells furthest from one end of its range to the other, which is by 2.
        return _ONE * math.sqrt(4 * len(self.lows) + 2 * len(self._category_sizes))

    @property
    def most_in_a_cell(self) -> int:
        return _ONE

    def compute(self, rows: ScoredRows) -> Ints:
        encoder, features = self.model.encoder, rows.features
        inputs = features.as_numbers([number.column for number in encoder.numbers])
        cells = np.column_stack([inputs, amounts_of(rows.labels)])
        places = np.nan_to_num(2 * (cells - self.lows) / (self.highs - self.lows) - 1).clip(-1, 1)
        of_numbers = np.stack([np.isnan(cells), places, places**2], axis=2)
        parts = [np.trunc(of_numbers * _ONE).astype(np.int64).sum(axis=0).ravel()]
        for category in encoder.categories:
            column, named = features.as_coded(category.column), category.places(features)
            is_blank = column.codes == MISSING_CODE
            is_blank |= column.codes_in([NOT_AVAILABLE, NOT_AVAILABLE.lower()]) != MISSING_CODE
            kinds = named + 2 - ((named == MISSING_CODE) & is_blank)
            parts.append(_ONE * np.bincount(kinds, minlength=2 + len(category.levels)))
        classes = rows.labels.codes_in(self.model.outcome.names) + 2
        return np.concatenate(
            [*parts, _ONE * np.bincount(classes, minlength=self._category_sizes[-1])]
        )

    def parts(self, totals: Floats) -> tuple[Floats, list[Floats]]:
        """A line for each number, and then each category's cells."""
        first = 3 * len(self.lows)
        stops = np.cumsum(self._category_sizes)[:-1]
        return totals[:first].reshape(-1, 3), np.split(totals[first:], stops)

    def encode(self) -> pb.Moments:
        return pb.Moments(lows=self.lows.tolist(), highs=self.highs.tolist())

    @classmethod
    def decode(cls, model: Model, message: pb.Moments) -> Self:
        return cls(model, np.array(message.lows), np.array(message.highs))

    @property
    def _category_sizes(self) -> list[int]:
        levels = (*(its.levels for its in self.model.encoder.categories), self.model.outcome.names)
        return [2 + len(its) for its in levels]
